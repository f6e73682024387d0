// The table that programs call through, and the library's exported functions.
#include <algorithm>
#include <array>
#include <type_traits>

#include "api.h"

namespace headrace::ort {
namespace {

template <size_t N>
struct FunctionName {
  std::array<char, N> chars{};

  // NOLINTNEXTLINE(*-avoid-c-arrays): so that a literal can be a template's argument.
  constexpr FunctionName(const char (&literal)[N]) { std::copy_n(literal, N, chars.data()); }
};

template <class T>
T received(typename Passed<T>::Type argument, const char* function) {
  if constexpr (std::is_same_v<T, typename Passed<T>::Type>) {
    return argument;
  } else {
    if (argument == nullptr) refuse(std::string(function) + " was given a null pointer");
    if constexpr (std::is_same_v<T, Text> || std::is_same_v<T, PathText>) {
      return {argument};
    } else {
      return *argument;
    }
  }
}

template <FunctionName kName, auto kFunction>
struct Guarded;

template <FunctionName kName, class... Parameters, void (*kFunction)(Parameters...)>
struct Guarded<kName, kFunction> {
  static OrtStatus* call(typename Passed<Parameters>::Type... arguments) noexcept {
    try {
      kFunction(received<Parameters>(arguments, kName.chars.data())...);
      return nullptr;
    } catch (...) {
      return to_status(std::current_exception());
    }
  }
};

template <class Object>
void release(Object* object) noexcept {
  delete object;
}

// The caller pops its own arguments, so these serve whatever their number.
uintptr_t nothing() { return 0; }

OrtStatus* not_implemented(const std::string& name) {
  return api::CreateStatus(kNotImplemented, (name + " is not implemented by headrace").c_str());
}

template <FunctionName kName>
OrtStatus* absent() {
  return not_implemented(kName.chars.data());
}

template <size_t kSlot>
OrtStatus* unknown() {
  return not_implemented("function " + std::to_string(kSlot) + " of OrtApi");
}

using ApiSlot = void (*)();
constexpr size_t kSlots = 640;  // With room for those of later releases.
using ApiTable = std::array<ApiSlot, kSlots>;

template <class Function>
ApiSlot slot(Function* function) {
  return reinterpret_cast<ApiSlot>(function);
}

ApiTable make_table() {
  ApiTable table = []<size_t... kSlot>(std::index_sequence<kSlot...>) {
    return ApiTable{slot(unknown<kSlot>)...};
  }(std::make_index_sequence<kSlots>());
  const std::initializer_list<ApiSlot> known{
#define STATUS(name, ...) slot(Guarded<#name, api::name>::call),
#define PLAIN(result, name, ...) slot(api::name),
#define RELEASE(name, type) slot(release<type>),
#define IGNORED(name, ...) slot(nothing),
#define ABSENT(name) slot(absent<#name>),
#define NOTHING(name) slot(nothing),
#include "slots.inc"
  };
  std::ranges::copy(known, table.begin());
  return table;
}

ApiTable as_of_release_7(ApiTable table) {
  std::ranges::replace(
      table,
      slot(Guarded<"SessionOptionsAppendExecutionProvider_TensorRT",
                   api::SessionOptionsAppendExecutionProvider_TensorRT>::call),
      slot(Guarded<"SessionOptionsAppendExecutionProvider_TensorRT", append_early_tensorrt>::call));
  return table;
}

/// Bindings copy these tables as they start, long before a program could ask for what is in them.
template <class Table, FunctionName kName>
const Table* table_of_absent_functions() {
  static const ApiTable table = [] {
    ApiTable slots;
    slots.fill(slot(absent<kName>));
    return slots;
  }();
  return reinterpret_cast<const Table*>(&table);
}

const OrtApi* get_api(uint32_t version) {
  constexpr uint32_t kNewestWithRoom = 64;
  static const ApiTable current = make_table();
  static const ApiTable early = as_of_release_7(current);
  if (version == 0 || version > kNewestWithRoom) return nullptr;
  return reinterpret_cast<const OrtApi*>(version <= 7 ? &early : &current);
}

void append_cpu(OrtSessionOptions& options, int /*use_arena*/) {
  append_provider(options, compat::kCpuProvider, {});
}

template <const char* const& kProvider>
void append_gpu(OrtSessionOptions& options, int device) {
  append_provider(options, kProvider, {{"device_id", std::to_string(device)}});
}

}  // namespace

const OrtApiBase& api_base() {
  static constexpr OrtApiBase kBase{{get_api, [] { return kVersion; }}};
  return kBase;
}

const OrtCompileApi* api::GetCompileApi() {
  return table_of_absent_functions<OrtCompileApi, "OrtCompileApi">();
}
const OrtModelEditorApi* api::GetModelEditorApi() {
  return table_of_absent_functions<OrtModelEditorApi, "OrtModelEditorApi">();
}
const OrtEpApi* api::GetEpApi() { return table_of_absent_functions<OrtEpApi, "OrtEpApi">(); }
const OrtInteropApi* api::GetInteropApi() {
  return table_of_absent_functions<OrtInteropApi, "OrtInteropApi">();
}

extern "C" {

HEADRACE_API const OrtApiBase* OrtGetApiBase() { return &api_base(); }

HEADRACE_API OrtStatus* OrtSessionOptionsAppendExecutionProvider_CPU(OrtSessionOptions* options,
                                                                     int use_arena) {
  return Guarded<"Appending a provider", append_cpu>::call(options, use_arena);
}

HEADRACE_API OrtStatus* OrtSessionOptionsAppendExecutionProvider_CUDA(OrtSessionOptions* options,
                                                                      int device) {
  return Guarded<"Appending a provider", append_gpu<compat::kCudaProvider>>::call(options, device);
}

HEADRACE_API OrtStatus* OrtSessionOptionsAppendExecutionProvider_Tensorrt(
    OrtSessionOptions* options, int device) {
  return Guarded<"Appending a provider", append_gpu<compat::kTensorRtProvider>>::call(options,
                                                                                      device);
}

HEADRACE_API OrtStatus* OrtSessionOptionsAppendExecutionProvider_DML(OrtSessionOptions* options,
                                                                     int device) {
  return Guarded<"Appending a provider", append_gpu<compat::kDirectMlProvider>>::call(options,
                                                                                      device);
}

HEADRACE_API OrtStatus* OrtSessionOptionsAppendExecutionProvider_MIGraphX(
    OrtSessionOptions* options, int device) {
  return Guarded<"Appending a provider", append_gpu<compat::kMiGraphXProvider>>::call(options,
                                                                                      device);
}

HEADRACE_API OrtStatus* OrtSessionOptionsAppendExecutionProvider_ROCM(OrtSessionOptions* options,
                                                                      int device) {
  return Guarded<"Appending a provider", append_gpu<compat::kRocmProvider>>::call(options, device);
}

}  // extern "C"

}  // namespace headrace::ort
