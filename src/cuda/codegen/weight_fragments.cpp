#include "cuda/codegen/weight_fragments.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/dtype.h"
#include "base/memory.h"
#include "ir/build.h"
#include "ir/quantized.h"
#include "ir/simplify.h"

namespace headrace::cuda {
namespace {

constexpr int64_t kMmaK = 16;
constexpr int kWordsPerLoad = 4;

/// Lane `4g + t` holds four pairs of each 16 x 16 fragment. Pair `i` is of column `g + 8 (i % 2)`,
/// at `k = 2t + 8 (i / 2)`. In 4 bits they fill one word, first elements in its low half, so that
/// one mask takes out a pair. In 8 bits they fill two words, in order.
///
/// Calls `visit` for each word, with its index and the offsets of the four bytes that it holds.
template <int kBits, class Visit>
void each_word(int64_t columns, int64_t line_bytes, const Visit& visit) {
  constexpr int kPairBytes = kBits / 4;
  constexpr int kWordsPerLane = kWordsPerLoad * kPairBytes;
  const int64_t steps = line_bytes * 8 / kBits / kFragmentStepK;
  for (int64_t n = 0; n < ceil_div(columns, kFragmentColumns) * steps; ++n) {
    for (int lane = 0; lane < kWarpThreads; ++lane) {
      std::array<int64_t, 2> own{};
      for (int half = 0; half < 2; ++half) {
        const int64_t column =
            std::min(n / steps * kFragmentColumns + lane / 4 + 8 * half, columns - 1);
        own[half] = column * line_bytes + (n % steps * kFragmentStepK / 2 + lane % 4) * kPairBytes;
      }
      for (int word = 0; word < kWordsPerLane; ++word) {
        std::array<int64_t, 4> offsets{};
        for (int byte = 0; byte < 4; ++byte) {
          const int i = (word % kPairBytes * 4 + byte) / kPairBytes;
          const int64_t pair = word / kPairBytes * kMmaK / 2 + i / 2 * 4;
          offsets[byte] = own[i % 2] + pair * kPairBytes + byte % kPairBytes;
        }
        const int64_t load = (n * kPairBytes + word / kWordsPerLoad) * kWarpThreads + lane;
        visit(load * kWordsPerLoad + word % kWordsPerLoad, offsets);
      }
    }
  }
}

template <int kBits>
Tensor in_fragment_order(const Tensor& lines) {
  const int64_t columns = lines.shape()[0], line_bytes = lines.shape()[1];
  Tensor result(DType::u32, {round_up(columns, int64_t{kFragmentColumns}), line_bytes / 4});
  uint32_t* words = result.elements<uint32_t>().data();
  const uint8_t* bytes = lines.elements<const uint8_t>().data();
  each_word<kBits>(columns, line_bytes, [=](int64_t index, const std::array<int64_t, 4>& offsets) {
    uint32_t word = 0;
    for (int i = 0; i < 4; ++i) {
      const uint32_t byte = bytes[offsets[i]];
      word |= (kBits == 4 ? (byte & 15U) | (byte & 0xf0U) << 12 : byte) << (kBits * i);
    }
    words[index] = word;
  });
  return result;
}

template <int kBits>
void undo_fragment_order(const Tensor& fragments, const Tensor& lines) {
  const uint32_t* words = fragments.elements<const uint32_t>().data();
  uint8_t* bytes = lines.elements<uint8_t>().data();
  each_word<kBits>(lines.shape()[0], lines.shape()[1],
                   [=](int64_t index, const std::array<int64_t, 4>& offsets) {
                     for (int i = 0; i < 4; ++i) {
                       const uint32_t bits = words[index] >> (kBits * i);
                       bytes[offsets[i]] = static_cast<uint8_t>(
                           kBits == 4 ? (bits & 15U) | (bits >> 12 & 0xf0U) : bits);
                     }
                   });
}

constexpr Repacking kFourBitFragments{"device, 4-bit fragments", in_fragment_order<4>,
                                      undo_fragment_order<4>};
constexpr Repacking kEightBitFragments{"device, 8-bit fragments", in_fragment_order<8>,
                                       undo_fragment_order<8>};

/// `[N, blocks]` as `[tile][step or block][g][block of the step][column g, column g + 8]`.
MemoryRef by_fragment(const ir::Value& numbers, int64_t blocks_per_step) {
  const ir::Value whole = padded_to_multiple(numbers, 0, kFragmentColumns);
  const Shape split{floor_div(whole.dim(0), kFragmentColumns), 2, 8,
                    floor_div(whole.dim(1), blocks_per_step), blocks_per_step};
  return {.kind = MemoryRef::Kind::constant,
          .constant = permute(reshape(whole, split), {0, 3, 2, 4, 1})};
}

/// The zero point that all blocks share, if it can be subtracted exactly along with the carrier.
std::optional<double> whole_zero_point(const ir::Step& step) {
  const std::optional<double> number = uniform_number(step.core.input(3));
  const int levels = 1 << step.core.as<ir::BlockMatMul>()->bits;
  const bool is_whole =
      number && *number == std::round(*number) && *number >= 0 && *number < levels;
  return is_whole ? number : std::nullopt;
}

}  // namespace

bool suits_weight_fragments(const ir::Step& step, const GeneratorOptions& options) {
  const auto* format = step.core.as<ir::BlockMatMul>();
  if (format == nullptr) return false;
  const DType dtype = step.core.dtype();
  const ir::Layout& x = step.operands[0].layout;
  const int64_t size_k = x.shape[1].sample();
  const bool has_whole_blocks =
      format->block % kMmaK == 0 &&
      (kFragmentStepK % format->block == 0 || format->block % kFragmentStepK == 0);
  // The mantissa of bfloat16 cannot carry 8 bits.
  return is_half(dtype) && uses_tensor_cores(dtype, options) &&
         (format->bits == 4 || dtype == DType::f16) && step.core.input(2).dtype() == dtype &&
         has_whole_blocks && x.shape[1].is_constant() && size_k > 0 &&
         size_k % kFragmentStepK == 0 && !step.core.dim(1).is(0) &&
         is_vectorisable(x, chunk_elements(dtype));
}

int fragment_bytes_per_lane(const ir::Step& step) {
  const int bits = step.core.as<ir::BlockMatMul>()->bits;
  const int64_t block = step.core.as<ir::BlockMatMul>()->block;
  const int64_t numbers = ceil_div(kFragmentStepK, block) * (whole_zero_point(step) ? 1 : 2);
  return static_cast<int>((bits + numbers) * sizeof(uint32_t));
}

std::string define_weight_fragments(KernelSource& source, const ir::Step& step) {
  const int bits = step.core.as<ir::BlockMatMul>()->bits;
  const int64_t block = step.core.as<ir::BlockMatMul>()->block;
  const int64_t size_k = step.core.input(0).dim(1).sample();
  const int64_t blocks_per_step = ceil_div(kFragmentStepK, block);
  const auto used_blocks = [&](const ir::Value& numbers) {
    return by_fragment(slice(numbers, 1, 0, ceil_div(size_k, block)), blocks_per_step);
  };
  const std::optional<double> zero_point = whole_zero_point(step);
  Struct stored(source, "Stored");
  stored.type("T", type_name(step.core.dtype()))
      .constant("kBits", bits)
      .constant("kSteps", size_k / kFragmentStepK)
      .constant("kBlocksPerStep", blocks_per_step)
      .constant("kStepsPerBlock", ceil_div(block, kFragmentStepK))
      .flag("kOneZeroPoint", zero_point.has_value())
      .constant("kZeroPoint", static_cast<int64_t>(zero_point.value_or(0)))
      .pointer("quantized",
               {.kind = MemoryRef::Kind::constant,
                .constant = slice(step.core.input(1), 1, 0, size_k * bits / 8),
                .repacking = bits == 4 ? &kFourBitFragments : &kEightBitFragments},
               DType::u32)
      .pointer("scales", used_blocks(step.core.input(2)), DType::u32);
  if (!zero_point) stored.pointer("zero_points", used_blocks(step.core.input(3)), DType::u32);
  return text("WeightFragments<Stored>{{{}}}", stored.define());
}

}  // namespace headrace::cuda
