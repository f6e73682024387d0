#include "cuda/launch/launch.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"

namespace headrace::cuda {
namespace {

using Words = std::span<const int64_t>;

CUtensorMapDataType map_type(DType dtype) {
  if (size_of(dtype) == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  // As TF32, the copy engine rounds each float32, which the tensor cores would truncate.
  if (dtype == DType::f32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  return dtype == DType::f16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
}

/// Returns the words that follow the map's.
Words encode(const TensorMapForm& map, Words words, CUtensorMap* encoded) {
  constexpr auto kInterleave = CU_TENSOR_MAP_INTERLEAVE_NONE;
  constexpr auto kSwizzle = CU_TENSOR_MAP_SWIZZLE_128B;
  constexpr auto kPromotion = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  constexpr auto kZeroFill = CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
  const auto take = [&]<class Number>(size_t count, Number /*type*/) {
    std::array<Number, 4> numbers{};
    for (size_t i = 0; i < count; ++i) numbers.at(i) = static_cast<Number>(words[i]);
    words = words.subspan(count);
    return numbers;
  };
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers.
  void* data = reinterpret_cast<void*>(take(1, CUdeviceptr{})[0]);
  const auto shape = take(map.rank, cuuint64_t{}), strides = take(map.rank - 1, cuuint64_t{});
  const auto first = take(map.window_strides.size(), 0), last = take(map.window_strides.size(), 0);
  const std::array box{static_cast<cuuint32_t>(128 / size_of(map.dtype)), map.box_lines};
  std::array<cuuint32_t, 4> steps{1, 1, 1, 1};
  std::ranges::copy(map.window_strides, steps.begin() + 1);
  check(map.window_strides.empty()
            ? driver().cuTensorMapEncodeTiled(
                  encoded, map_type(map.dtype), map.rank, data, shape.data(), strides.data(),
                  box.data(), steps.data(), kInterleave, kSwizzle, kPromotion, kZeroFill)
            : driver().cuTensorMapEncodeIm2col(encoded, map_type(map.dtype), map.rank, data,
                                               shape.data(), strides.data(), first.data(),
                                               last.data(), box[0], box[1], steps.data(),
                                               kInterleave, kSwizzle, kPromotion, kZeroFill),
        "describe a tensor");
  return words;
}

}  // namespace

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the driver reads only what is written.
Parameter::Parameter(const Kernel& kernel, Words words) {
  expect(kernel.maps.size() * sizeof(CUtensorMap) + words.size_bytes() <= bytes_.size(),
         "a parameter of 4 kB at most");
  std::byte* next = bytes_.data();
  for (const TensorMapForm& map : kernel.maps) {
    words = encode(map, words, reinterpret_cast<CUtensorMap*>(next));
    next += sizeof(CUtensorMap);
  }
  std::memcpy(next, words.data(), words.size_bytes());
}

void enqueue(const Launch& launch, Words words, CUstream stream, bool overlap) {
  const Kernel& kernel = *launch.kernel;
  CUlaunchAttribute early{};
  early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  early.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{launch.blocks,       1,      1,      kernel.threads,   1, 1,
                              kernel.shared_bytes, stream, &early, overlap ? 1U : 0U};
  Parameter parameter(kernel, words);
  check(driver().cuLaunchKernelEx(&config, kernel.function, parameter.list(), nullptr),
        "launch a kernel");
}

}  // namespace headrace::cuda
