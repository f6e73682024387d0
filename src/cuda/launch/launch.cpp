#include "cuda/launch/launch.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/fail.h"

namespace headrace::cuda {
namespace {

using Words = std::span<const int64_t>;

CUtensorMapDataType map_type(DType dtype) {
  if (size_of(dtype) == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  // As TF32, TMA rounds each float32, which the tensor cores would truncate.
  if (dtype == DType::f32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  return dtype == DType::f16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
}

/// Returns the words that follow the map's.
Words encode_tensor_map(const gpu::TensorMapForm& map, Words words, CUtensorMap* encoded) {
  constexpr size_t kMostAxes = 5;
  constexpr size_t kBoxLineBytes = 128;  // The width of the swizzle.
  constexpr auto kInterleave = CU_TENSOR_MAP_INTERLEAVE_NONE;
  constexpr auto kSwizzle = CU_TENSOR_MAP_SWIZZLE_128B;
  constexpr auto kPromotion = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  constexpr auto kZeroFill = CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
  const auto take = [&]<class Number>(size_t count, Number /*type*/) {
    std::array<Number, kMostAxes> numbers{};
    for (size_t i = 0; i < count; ++i) numbers.at(i) = static_cast<Number>(words[i]);
    words = words.subspan(count);
    return numbers;
  };
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers.
  void* data = reinterpret_cast<void*>(take(1, CUdeviceptr{})[0]);
  const auto shape = take(map.rank, cuuint64_t{});
  const auto strides = take(map.rank - 1, cuuint64_t{});
  const auto first_window = take(map.window_strides.size(), int{});
  const auto last_window = take(map.window_strides.size(), int{});

  const CUtensorMapDataType type = map_type(map.dtype);
  const auto box_width = static_cast<cuuint32_t>(kBoxLineBytes / size_of(map.dtype));
  std::array<cuuint32_t, kMostAxes> steps{1, 1, 1, 1, 1};
  std::ranges::copy(map.window_strides, steps.begin() + 1);
  if (map.window_strides.empty()) {
    const std::array<cuuint32_t, kMostAxes> box{box_width, map.box_lines, 1, 1, 1};
    check(driver().cuTensorMapEncodeTiled(encoded, type, map.rank, data, shape.data(),
                                          strides.data(), box.data(), steps.data(), kInterleave,
                                          kSwizzle, kPromotion, kZeroFill),
          "describe a tensor");
  } else {
    check(driver().cuTensorMapEncodeIm2col(encoded, type, map.rank, data, shape.data(),
                                           strides.data(), first_window.data(), last_window.data(),
                                           box_width, map.box_lines, steps.data(), kInterleave,
                                           kSwizzle, kPromotion, kZeroFill),
          "describe a tensor");
  }
  return words;
}

void enqueue_launch(const gpu::KernelLaunch& launch, Words words, CUstream stream,
                    Dependency dependency) {
  const gpu::Kernel& kernel = *launch.kernel;
  CUlaunchAttribute programmatic{};
  programmatic.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  programmatic.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{.gridDimX = launch.blocks,
                              .gridDimY = 1,
                              .gridDimZ = 1,
                              .blockDimX = kernel.threads,
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = kernel.shared_bytes,
                              .hStream = stream,
                              .attrs = &programmatic,
                              .numAttrs = dependency == Dependency::programmatic ? 1U : 0U};
  KernelParameter parameter(kernel, words);
  check(driver().cuLaunchKernelEx(&config, function_of(kernel), parameter.list(), nullptr),
        "launch a kernel");
}

}  // namespace

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the driver reads only what is written.
KernelParameter::KernelParameter(const gpu::Kernel& kernel, Words words) {
  expect(kernel.maps.size() * sizeof(CUtensorMap) + words.size_bytes() <= bytes_.size(),
         "a parameter of 4 kB at most");
  std::byte* next = bytes_.data();
  for (const gpu::TensorMapForm& map : kernel.maps) {
    words = encode_tensor_map(map, words, reinterpret_cast<CUtensorMap*>(next));
    next += sizeof(CUtensorMap);
  }
  std::memcpy(next, words.data(), words.size_bytes());
}

void enqueue_launches(const gpu::Sequence& sequence, size_t begin, size_t end, gpu::Bases bases,
                      CUstream stream, Dependency dependency) {
  std::vector<int64_t> words;
  for (size_t i = begin; i < end; ++i) {
    sequence.fill(i, bases, words);
    enqueue_launch(sequence.launches[i], words, stream, i == begin ? Dependency::full : dependency);
  }
}

}  // namespace headrace::cuda
