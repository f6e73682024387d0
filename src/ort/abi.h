// The binary interface of ONNX Runtime's C API: what its callers lay out themselves, and its
// numbers. tests/ort/abi_check.cpp compares all this, and slots.inc, with the official headers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>

// NOLINTBEGIN(bugprone-forward-declaration-namespace)
struct OrtAllocator;
struct OrtApi;
struct OrtApiBase;
struct OrtArenaCfg;
struct OrtCUDAProviderOptions;
struct OrtCUDAProviderOptionsV2;
struct OrtCompileApi;
struct OrtCustomOp;
struct OrtCustomOpDomain;
struct OrtEnv;
struct OrtEpApi;
struct OrtEpDevice;
struct OrtHardwareDevice;
struct OrtInteropApi;
struct OrtIoBinding;
struct OrtKernelContext;
struct OrtKernelInfo;
struct OrtKeyValuePairs;
struct OrtLogger;
struct OrtMapTypeInfo;
struct OrtMIGraphXProviderOptions;
struct OrtMemoryInfo;
struct OrtModelEditorApi;
struct OrtModelMetadata;
struct OrtOptionalTypeInfo;
struct OrtPrepackedWeightsContainer;
struct OrtROCMProviderOptions;
struct OrtRunOptions;
struct OrtSequenceTypeInfo;
struct OrtSession;
struct OrtSessionOptions;
struct OrtStatus;
struct OrtSyncStream;
struct OrtTensorRTProviderOptions;
struct OrtTensorRTProviderOptionsV2;
struct OrtTensorTypeAndShapeInfo;
struct OrtThreadingOptions;
struct OrtTypeInfo;
struct OrtValue;
// NOLINTEND(bugprone-forward-declaration-namespace)

namespace headrace::ort {

inline constexpr const char* kVersion = "1.32.0";  ///< The newest release that this stands in for.

enum ErrorCode : uint8_t {
  kFail = 1,
  kInvalidArgument = 2,
  kNoSuchFile = 3,
  kRuntimeException = 6,
  kInvalidProtobuf = 7,
  kNotImplemented = 9,
  kInvalidGraph = 10,
  kProviderFailed = 11,
};
enum ValueKind : uint8_t { kUnknown = 0, kTensor = 1, kSequence = 2, kMap = 3, kOptional = 6 };
enum MemoryType : int8_t { kHostInput = -2, kHostOutput = -1, kDefaultMemory = 0 };
enum Arity : uint8_t { kRequired, kOmissible, kVariadic };
inline constexpr int kWarning = 2;
inline constexpr int kHostAccessible = 5;
inline constexpr int kFirstRenumberedType =
    24;  ///< From here on, types are not numbered as in ONNX.

using LogFunction = void (*)(void* parameter, int severity, const char* category, const char* id,
                             const char* location, const char* message);
using RunCallback = void (*)(void* parameter, OrtValue** outputs, size_t count, OrtStatus* status);
using TaskFunction = void (*)(void* parameter, size_t index);

namespace abi {

struct ApiBase {
  const OrtApi* (*get_api)(uint32_t version);
  const char* (*get_version)();
};

/// A caller's own may end after `info`.
struct Allocator {
  uint32_t version;
  void* (*allocate)(OrtAllocator*, size_t);
  void (*free)(OrtAllocator*, void*);
  const OrtMemoryInfo* (*info)(const OrtAllocator*);
  void* (*reserve)(OrtAllocator*, size_t);
  OrtStatus* (*statistics)(const OrtAllocator*, OrtKeyValuePairs**);
  void* (*allocate_on_stream)(OrtAllocator*, size_t, OrtSyncStream*);
  std::array<void*, 8> later = {};  ///< For the members of later releases, which may be null.
};

/// The fields of release 1.7. Later ones are hints.
struct CudaOptions {
  int device_id;
  int convolution_search;
  size_t memory_limit;
  int arena_strategy;
  int copy_in_default_stream;
  int has_stream;
  void* stream;
};

/// Its first fields.
struct MiGraphXOptions {
  int device_id;
  int fp16;
};

struct TensorRtOptions {
  int device_id;
  int has_stream;
  void* stream;
  // Release 1.7 ends here.
  int partition_iterations;
  int least_subgraph;
  size_t workspace_bytes;
  int fp16;
  int int8;
  const char* calibration_table;
  int native_calibration;
  int dla;
  int dla_core;
  int dump_subgraphs;
  int cache;
  const char* cache_path;
};

/// Each group of fields is there only from the `version` given.
struct CustomOp {
  uint32_t version;
  void* (*create)(const OrtCustomOp*, const OrtApi*, const OrtKernelInfo*);
  const char* (*name)(const OrtCustomOp*);
  const char* (*provider)(const OrtCustomOp*);
  int (*input_type)(const OrtCustomOp*, size_t);
  size_t (*input_count)(const OrtCustomOp*);
  int (*output_type)(const OrtCustomOp*, size_t);
  size_t (*output_count)(const OrtCustomOp*);
  void (*compute)(void*, OrtKernelContext*);
  void (*destroy)(void*);
  // 8
  int (*input_arity)(const OrtCustomOp*, size_t);
  int (*output_arity)(const OrtCustomOp*, size_t);
  // 13
  int (*input_memory)(const OrtCustomOp*, size_t);
  // 14
  int (*fewest_variadic_inputs)(const OrtCustomOp*);
  int (*variadic_inputs_are_alike)(const OrtCustomOp*);
  int (*fewest_variadic_outputs)(const OrtCustomOp*);
  int (*variadic_outputs_are_alike)(const OrtCustomOp*);
  // 16
  OrtStatus* (*create_with_status)(const OrtCustomOp*, const OrtApi*, const OrtKernelInfo*, void**);
  OrtStatus* (*compute_with_status)(void*, OrtKernelContext*);
  // 17
  void* infer_shapes;
  int (*first_opset)(const OrtCustomOp*);
  int (*last_opset)(const OrtCustomOp*);
};

}  // namespace abi

/// A C string that is not null.
struct Text {
  const char* chars;
};

/// ONNX Runtime's ORTCHAR_T, which is wide on Windows.
using PathChar = std::filesystem::path::value_type;

/// A C string of those that is not null.
struct PathText {
  const PathChar* chars;
};

/// What C passes for a parameter of slots.inc.
template <class T>
struct Passed {
  using Type = T;
};
template <class T>
struct Passed<T&> {
  using Type = T*;
};
template <>
struct Passed<Text> {
  using Type = const char*;
};
template <>
struct Passed<PathText> {
  using Type = const PathChar*;
};

}  // namespace headrace::ort
