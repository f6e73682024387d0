#include "cuda/launch.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"

namespace headrace::cuda {
namespace {

CUdeviceptr resolve(Address address, Bases bases) { return bases[address.base] + address.offset; }

CUtensorMapDataType map_type(DType dtype) {
  if (size_of(dtype) == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  // As TF32, the copy engine rounds each float32, which the tensor cores would truncate.
  if (dtype == DType::f32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  return dtype == DType::f16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
}

void encode(const TensorMapSizes& map, Bases bases, CUtensorMap* encoded) {
  constexpr auto kInterleave = CU_TENSOR_MAP_INTERLEAVE_NONE;
  constexpr auto kSwizzle = CU_TENSOR_MAP_SWIZZLE_128B;
  constexpr auto kPromotion = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  constexpr auto kZeroFill = CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers.
  void* data = reinterpret_cast<void*>(resolve(map.address, bases));
  const auto rank = static_cast<cuuint32_t>(map.shape.size());
  const std::array box{static_cast<cuuint32_t>(128 / size_of(map.dtype)), map.box_lines};
  std::array<cuuint32_t, 4> steps{1, 1, 1, 1};
  std::ranges::copy(map.window_strides, steps.begin() + 1);
  check(map.window_strides.empty()
            ? driver().cuTensorMapEncodeTiled(encoded, map_type(map.dtype), rank, data,
                                              map.shape.data(), map.byte_strides.data(), box.data(),
                                              steps.data(), kInterleave, kSwizzle, kPromotion,
                                              kZeroFill)
            : driver().cuTensorMapEncodeIm2col(
                  encoded, map_type(map.dtype), rank, data, map.shape.data(),
                  map.byte_strides.data(), map.first_window.data(), map.last_window.data(), box[0],
                  box[1], steps.data(), kInterleave, kSwizzle, kPromotion, kZeroFill),
        "describe a tensor");
}

}  // namespace

bool Launch::moves(Bases before, Bases after) const {
  const auto moved = [&](Address address) { return before[address.base] != after[address.base]; };
  return std::ranges::any_of(pointers, moved) ||
         std::ranges::any_of(maps, moved, &TensorMapSizes::address);
}

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the driver reads only what is written.
Parameter::Parameter(const Launch& launch, Bases bases) {
  const size_t words = launch.pointers.size() + launch.sizes.size();
  expect(launch.maps.size() * sizeof(CUtensorMap) + words * sizeof(int64_t) <= bytes_.size(),
         "a parameter of 4 kB at most");
  std::byte* next = bytes_.data();
  for (const TensorMapSizes& map : launch.maps) {
    encode(map, bases, reinterpret_cast<CUtensorMap*>(next));
    next += sizeof(CUtensorMap);
  }
  const auto append = [&](auto word) {
    std::memcpy(next, &word, sizeof word);
    next += sizeof word;
  };
  for (const Address pointer : launch.pointers) append(resolve(pointer, bases));
  std::ranges::for_each(launch.sizes, append);
}

void enqueue(const Launch& launch, Bases bases, CUstream stream, bool overlap) {
  CUlaunchAttribute early{};
  early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  early.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{launch.blocks,       1,      1,      launch.threads,   1, 1,
                              launch.shared_bytes, stream, &early, overlap ? 1U : 0U};
  Parameter parameter(launch, bases);
  check(driver().cuLaunchKernelEx(&config, launch.function, parameter.list(), nullptr),
        "launch a kernel");
}

}  // namespace headrace::cuda
