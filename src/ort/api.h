// The functions behind the table, and the objects that C callers hold by pointer.
#pragma once

#include <atomic>
#include <exception>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "abi.h"
#include "compat/io_binding.h"
#include "compat/providers.h"
#include "headrace/headrace.h"

namespace headrace::ort::api {
#define STATUS(name, ...) void name(__VA_ARGS__);
#define PLAIN(result, name, ...) result name(__VA_ARGS__);
#define RELEASE(name, type)
#define IGNORED(name, ...)
#define ABSENT(name)
#define NOTHING(name)
#include "slots.inc"
}  // namespace headrace::ort::api

struct OrtAllocator : headrace::ort::abi::Allocator {};
struct OrtApiBase : headrace::ort::abi::ApiBase {};
struct OrtCUDAProviderOptions : headrace::ort::abi::CudaOptions {};
struct OrtROCMProviderOptions : headrace::ort::abi::CudaOptions {};  // They start alike.
struct OrtMIGraphXProviderOptions : headrace::ort::abi::MiGraphXOptions {};
struct OrtTensorRTProviderOptions : headrace::ort::abi::TensorRtOptions {};
struct OrtCustomOp : headrace::ort::abi::CustomOp {};

struct OrtStatus {
  int code;
  std::string message;
};

struct OrtLogger {
  int least_severity = headrace::ort::kWarning;
  std::string id;
  headrace::ort::LogFunction function = nullptr;  ///< Null: the standard error.
  void* parameter = nullptr;

  void log(int severity, const std::string& location, const char* message) const;
};

struct OrtThreadingOptions {
  int threads = 0;
};

struct OrtEnv {
  OrtLogger logger;
  std::shared_ptr<headrace::ThreadPool> pool;
};

struct OrtArenaCfg {};
struct OrtPrepackedWeightsContainer {};

struct OrtKeyValuePairs {
  headrace::compat::ConfigEntries entries;
  mutable std::vector<const char*> keys = {}, values = {};
};

struct OrtMemoryInfo {
  std::string name = "Cpu";
  int allocator_type = 0;
  int id = 0;
  int memory_type = headrace::ort::kDefaultMemory;

  static OrtMemoryInfo of(headrace::Device device);
  /// Refuses the memory of another vendor's devices.
  headrace::Device device() const;
  bool is_on_host() const;
  bool is_pinned() const;

  friend bool operator==(const OrtMemoryInfo&, const OrtMemoryInfo&) = default;
};

struct OrtValue {
  /// Packs the elements of under 8 bits, as C callers have them.
  explicit OrtValue(const headrace::Tensor& value);
  OrtValue(headrace::DType type, std::vector<int64_t> sizes, headrace::Tensor bytes,
           OrtMemoryInfo place);

  /// As the library takes it: `storage`, unless that is packed.
  headrace::Tensor unpacked() const;
  bool is_packed() const { return dtype != storage.dtype(); }

  headrace::DType dtype;
  std::vector<int64_t> shape;
  headrace::Tensor storage;
  OrtMemoryInfo memory;
};

struct OrtTensorTypeAndShapeInfo {
  headrace::TensorInfo info;
};
struct OrtMapTypeInfo {
  headrace::TensorInfo keys, values;
};
struct OrtSequenceTypeInfo {
  headrace::TensorInfo item;
};
struct OrtOptionalTypeInfo {
  headrace::TensorInfo content;
};

/// One of these is set, or none for a type that is not known.
struct OrtTypeInfo {
  explicit OrtTypeInfo(headrace::TensorInfo info);

  std::optional<OrtTensorTypeAndShapeInfo> tensor;
  std::optional<OrtMapTypeInfo> map;
  std::optional<OrtSequenceTypeInfo> sequence;
  std::optional<OrtOptionalTypeInfo> optional;
};

struct OrtModelMetadata : headrace::ModelMetadata {};

struct OrtCUDAProviderOptionsV2 {
  headrace::compat::ConfigEntries settings;
};
struct OrtTensorRTProviderOptionsV2 {
  headrace::compat::ConfigEntries settings;
};

struct OrtCustomOpDomain {
  std::string name;
  std::vector<const OrtCustomOp*> operators;
};

struct OrtSessionOptions {
  headrace::SessionOptions options{.device = headrace::Device::cpu()};
  bool has_provider = false;
  bool fixes_addresses = false;  ///< `enable_cuda_graph` promises them.
  bool shares_threads = false;
  headrace::compat::ConfigEntries config;
  std::vector<OrtCustomOpDomain> domains;
  std::optional<std::string> profile_prefix;
  std::filesystem::path save_to;
  std::optional<int> least_severity;
  OrtLogger logger;  ///< What it leaves empty is the environment's.
};

struct OrtRunOptions {
  /// A run in the background may outlive the options.
  std::shared_ptr<std::atomic<bool>> terminate = std::make_shared<std::atomic<bool>>();
  headrace::compat::ConfigEntries config;
  std::string tag;
  int severity = -1;
  int verbosity = 0;
};

struct OrtSession {
  headrace::Session session;
  OrtMemoryInfo memory;
  bool fixes_addresses = false;
  std::string profile_prefix;
  uint64_t started_ns = 0;
  std::atomic<std::shared_ptr<headrace::Profile>> profile;
};

struct OrtIoBinding {
  // The ABI runs a binding through a pointer to const.
  mutable headrace::compat::IoBinding tensors;
  /// The outputs' buffers as the caller knows them, who may have pinned them or packed their
  /// elements.
  mutable std::map<std::string, OrtValue, std::less<>> buffers = {};
};

struct OrtKernelInfo {
  headrace::CustomNode node;
  std::string domain, type;
  std::vector<headrace::DType> output_types;
  bool is_on_gpu = false;
  OrtLogger logger;
  headrace::compat::ConfigEntries config;
};

namespace headrace::ort {

const OrtApiBase& api_base();

[[noreturn]] void refuse(const std::string& message, ErrorKind kind = ErrorKind::invalid_argument);
OrtStatus* to_status(const std::exception_ptr& error) noexcept;
/// Throws and releases `status`, unless it is null.
void check(OrtStatus* status);

/// Throws if there should be items but there are none.
template <class T>
std::span<T> list(T* items, size_t count) {
  if (items == nullptr && count > 0) refuse("a list of " + std::to_string(count) + " is null");
  return {items, count};
}

template <class T>
T& required(T* item, const char* what) {
  if (item == nullptr) refuse(std::string(what) + " is null");
  return *item;
}

template <class Items>
auto& item_at(Items& items, size_t index) {
  if (index >= items.size())
    refuse("index " + std::to_string(index) + " is past the end of " +
           std::to_string(items.size()));
  return items[index];
}

void* allocate_with(OrtAllocator& allocator, size_t bytes);
char* copy_with(OrtAllocator& allocator, std::string_view text);
/// Writes `text` to `buffer` unless that is null, and the size that it needs to `size`.
void write_text(std::string_view text, char* buffer, size_t& size);

/// The caller releases it. Freeing GPU memory waits for `stream`, if there is one.
OrtAllocator* make_allocator(const OrtMemoryInfo& memory, std::optional<Stream> stream = {});
/// Bytes that keep themselves alive.
Tensor allocate_bytes(OrtAllocator& allocator, size_t count);

/// Whether C callers store several elements of this type in a byte.
bool is_packed(DType dtype);
int to_type_number(DType dtype);
DType to_dtype(int number);
TensorInfo describe(const OrtValue& value);

void append_provider(OrtSessionOptions& options, std::string_view name,
                     const compat::ConfigEntries& settings);
/// For a program built against release 1.7, whose options have three fields.
void append_early_tensorrt(OrtSessionOptions& options, const OrtTensorRTProviderOptions& given);

std::vector<CustomOperator> custom_operators(const OrtSessionOptions& options,
                                             const OrtLogger& logger);

}  // namespace headrace::ort
