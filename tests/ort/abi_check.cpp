// Compiles only if src/ort's declarations agree with the official header. Run, it checks that no
// slot of the library named is null, and that each absent one says so.
#include <onnxruntime_c_api.h>

#include <algorithm>
#include <cstddef>
#include <iostream>
#include <string_view>
#include <type_traits>

#include "abi.h"
#include "system/system.h"

namespace headrace::ort {
namespace {

/// A type as far as the calling convention goes: enumerations are ints, and noexcept is nothing.
template <class T>
struct Plain {
  static_assert(!std::is_enum_v<T> || sizeof(std::conditional_t<std::is_enum_v<T>, T, int>) == 4);
  using Type = std::conditional_t<std::is_enum_v<T>, int, T>;
};
template <class T>
struct Plain<T*> {
  using Type = Plain<T>::Type*;
};
template <class Result, class... Parameters, bool kNoThrow>
struct Plain<Result(Parameters...) noexcept(kNoThrow)> {
  using Type = Plain<Result>::Type(typename Plain<Parameters>::Type...);
};

template <class Theirs, class Ours>
constexpr bool kAlike = std::is_same_v<typename Plain<Theirs>::Type, Ours>;

template <class Result, class... Parameters>
using Function = Result (*)(typename Passed<Parameters>::Type...);

template <class Result, class... Parameters>
Result result_of(Result (*)(Parameters...));

enum Position : uint16_t {
#define UP_TO_1_24
#define STATUS(name, ...) name,
#define PLAIN(result, name, ...) name,
#define RELEASE(name, type) name,
#define IGNORED(name, ...) name,
#define ABSENT(name) name,
#define NOTHING(name) name,
#include "slots.inc"
  kSlotCount
};
static_assert(sizeof(OrtApi) == kSlotCount * sizeof(void*));

#define AT(name) static_assert(offsetof(OrtApi, name) == (name) * sizeof(void*));
#define IS(name, ...) AT(name) static_assert(kAlike<decltype(OrtApi::name), Function<__VA_ARGS__>>);
#define GIVES_STATUS(name) std::is_same_v<decltype(result_of(OrtApi().name)), OrtStatus*>
#define STATUS(name, ...) IS(name, OrtStatus*, __VA_ARGS__)
#define PLAIN(result, name, ...) IS(name, result __VA_OPT__(, ) __VA_ARGS__)
#define RELEASE(name, type) IS(name, void, type*)
#define IGNORED(name, ...) IS(name, OrtStatus*, __VA_ARGS__)
#define ABSENT(name) AT(name) static_assert(GIVES_STATUS(name));
#define NOTHING(name) AT(name) static_assert(!GIVES_STATUS(name));
#include "slots.inc"

#define FIELD(Theirs, theirs, Ours, ours)                                \
  static_assert(offsetof(Theirs, theirs) == offsetof(abi::Ours, ours) && \
                kAlike<decltype(Theirs::theirs), decltype(abi::Ours::ours)>)

FIELD(OrtApiBase, GetApi, ApiBase, get_api);
FIELD(OrtApiBase, GetVersionString, ApiBase, get_version);
static_assert(sizeof(OrtApiBase) == sizeof(abi::ApiBase));

FIELD(OrtAllocator, version, Allocator, version);
FIELD(OrtAllocator, Alloc, Allocator, allocate);
FIELD(OrtAllocator, Free, Allocator, free);
FIELD(OrtAllocator, Info, Allocator, info);
FIELD(OrtAllocator, Reserve, Allocator, reserve);
FIELD(OrtAllocator, GetStats, Allocator, statistics);
FIELD(OrtAllocator, AllocOnStream, Allocator, allocate_on_stream);
static_assert(sizeof(OrtAllocator) <= sizeof(abi::Allocator));

#define CUDA_FIELD(theirs, ours) FIELD(OrtCUDAProviderOptions, theirs, CudaOptions, ours)
CUDA_FIELD(device_id, device_id);
CUDA_FIELD(cudnn_conv_algo_search, convolution_search);
CUDA_FIELD(gpu_mem_limit, memory_limit);
CUDA_FIELD(arena_extend_strategy, arena_strategy);
CUDA_FIELD(do_copy_in_default_stream, copy_in_default_stream);
CUDA_FIELD(has_user_compute_stream, has_stream);
CUDA_FIELD(user_compute_stream, stream);

#define TRT_FIELD(theirs, ours) FIELD(OrtTensorRTProviderOptions, theirs, TensorRtOptions, ours)
TRT_FIELD(device_id, device_id);
TRT_FIELD(has_user_compute_stream, has_stream);
TRT_FIELD(user_compute_stream, stream);
TRT_FIELD(trt_fp16_enable, fp16);
TRT_FIELD(trt_engine_cache_enable, cache);
TRT_FIELD(trt_engine_cache_path, cache_path);

#define OP_FIELD(theirs, ours) FIELD(OrtCustomOp, theirs, CustomOp, ours)
OP_FIELD(version, version);
OP_FIELD(CreateKernel, create);
OP_FIELD(GetName, name);
OP_FIELD(GetExecutionProviderType, provider);
OP_FIELD(GetInputType, input_type);
OP_FIELD(GetInputTypeCount, input_count);
OP_FIELD(GetOutputType, output_type);
OP_FIELD(GetOutputTypeCount, output_count);
OP_FIELD(KernelCompute, compute);
OP_FIELD(KernelDestroy, destroy);
OP_FIELD(GetInputCharacteristic, input_arity);
OP_FIELD(GetInputMemoryType, input_memory);
OP_FIELD(CreateKernelV2, create_with_status);
OP_FIELD(KernelComputeV2, compute_with_status);
OP_FIELD(GetStartVersion, first_opset);
OP_FIELD(GetEndVersion, last_opset);

#define SAME(theirs, ours) static_assert(int{theirs} == int{ours})
SAME(ORT_FAIL, kFail);
SAME(ORT_INVALID_ARGUMENT, kInvalidArgument);
SAME(ORT_NO_SUCHFILE, kNoSuchFile);
SAME(ORT_RUNTIME_EXCEPTION, kRuntimeException);
SAME(ORT_INVALID_PROTOBUF, kInvalidProtobuf);
SAME(ORT_NOT_IMPLEMENTED, kNotImplemented);
SAME(ORT_INVALID_GRAPH, kInvalidGraph);
SAME(ORT_EP_FAIL, kProviderFailed);
SAME(ONNX_TYPE_UNKNOWN, kUnknown);
SAME(ONNX_TYPE_TENSOR, kTensor);
SAME(ONNX_TYPE_SEQUENCE, kSequence);
SAME(ONNX_TYPE_MAP, kMap);
SAME(ONNX_TYPE_OPTIONAL, kOptional);
SAME(OrtMemTypeCPUInput, kHostInput);
SAME(OrtMemTypeCPUOutput, kHostOutput);
SAME(OrtMemTypeDefault, kDefaultMemory);
SAME(INPUT_OUTPUT_REQUIRED, kRequired);
SAME(INPUT_OUTPUT_OPTIONAL, kOmissible);
SAME(INPUT_OUTPUT_VARIADIC, kVariadic);
SAME(ORT_LOGGING_LEVEL_WARNING, kWarning);
SAME(OrtDeviceMemoryType_HOST_ACCESSIBLE, kHostAccessible);
SAME(ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2, kFirstRenumberedType);

/// C#'s binding copies such a table as it starts, and wraps each of its functions.
template <class Table>
bool is_filled(const Table* table) {
  const auto* slots = reinterpret_cast<void (*const*)()>(table);
  return table != nullptr &&
         std::count(slots, slots + sizeof(Table) / sizeof(*slots), nullptr) == 0;
}

int count_faults(const OrtApi& api) {
  const auto* slots = reinterpret_cast<OrtStatus* (*const*)()>(&api);
  int faults = 0;
  const auto expect_absent = [&](int position, std::string_view name) {
    OrtStatus* status = slots[position]();
    if (api.GetErrorCode(status) != ORT_NOT_IMPLEMENTED ||
        std::string_view(api.GetErrorMessage(status)).find(name) == std::string_view::npos) {
      std::cerr << name << " does not say that it is absent\n";
      ++faults;
    }
    api.ReleaseStatus(status);
  };
#define STATUS(name, ...)
#define PLAIN(result, name, ...)
#define RELEASE(name, type)
#define IGNORED(name, ...)
#define ABSENT(name) expect_absent(name, #name);
#define NOTHING(name)
#include "slots.inc"
  expect_absent(kSlotCount + 100, "515");
  for (int position = 0; position < kSlotCount + 100; ++position)
    faults += static_cast<int>(slots[position] == nullptr);
  const bool has_tables = is_filled(api.GetCompileApi()) && is_filled(api.GetModelEditorApi()) &&
                          is_filled(api.GetEpApi()) && is_filled(api.GetInteropApi());
  return faults + static_cast<int>(!has_tables);
}

}  // namespace
}  // namespace headrace::ort

int main(int count, char** arguments) {
  if (count != 2) return 2;
  headrace::test::Plugin library(arguments[1]);
  const auto get_base = reinterpret_cast<decltype(&OrtGetApiBase)>(library.symbol("OrtGetApiBase"));
  if (get_base == nullptr) return 2;
  const OrtApiBase* base = get_base();
  int faults = 0;
  for (uint32_t version = 7; version <= 32; ++version)
    faults += headrace::ort::count_faults(*base->GetApi(version));
  const bool stays_loaded = !library.unload();
  return faults == 0 && stays_loaded ? 0 : 1;
}
