// Compiled once for each instruction set, which HEADRACE_ISA names. HEADRACE_DOT_ISA names the same
// with int8 dot products, if some processors add those.
//
// No compiler flag enables the instructions: Highway's pragmas do, for our functions alone. So an
// inline function from a shared header never comes out with instructions that a CPU may lack.
#include "cpu/simd/attention.h"
#include "cpu/simd/chain.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/decode_attention.h"
#include "cpu/simd/int8_winograd.h"
#include "cpu/simd/integer_maps.h"
#include "cpu/simd/maps.h"
#include "cpu/simd/multiply.h"
#include "cpu/simd/multiply_blocks.h"
#include "cpu/simd/multiply_int8.h"
#include "cpu/simd/multiply_rounded.h"
#include "cpu/simd/rows.h"
#include "cpu/simd/windows.h"
#include "cpu/simd/winograd.h"

namespace headrace::cpu::simd {

using namespace HWY_NAMESPACE;

extern constexpr Routines HEADRACE_ISA{
    .name = HWY_STR(HEADRACE_ISA),
    .lanes = kLanes,
    .panel_width = kPanelWidth,
    .multiply = multiply<FloatProducts>,
    .multiply_by_rows = multiply_by_rows,
    .multiply_bfloat16 = nullptr,
    .multiply_int8 = multiply_int8<Int8DotFallback>,
    .prepare_block_row = prepare_block_row,
    .multiply_blocks = multiply_blocks,
    .decode_blocks = decode_blocks,
    .rounded_by_4_bits = kRoundedWithoutDot,
    .rounded_by_8_bits = {},
    .depthwise = slide<Weighted>,
    .pool_sum = slide<Pooled<Sum>>,
    .pool_maximum = slide<Pooled<Maximum>>,
    .pixel_energies = pixel_energies,
    .winograd_of_2 = {winograd_input<2>, winograd_output<2>},
    .winograd_of_4 = {winograd_input<4>, winograd_output<4>},
    .int8_winograd_of_2 = kInt8Winograd<2>,
    .int8_winograd_of_4 = kInt8Winograd<4>,
    .find_map = find_map,
    .find_cast = find_cast,
    .run_chain = run_chain,
    .normalize = normalize,
    .dot_rows = dot_rows,
    .attention_weights = attention_weights,
    .score_keys = score_keys,
    .partial_softmax = partial_softmax,
    .largest_magnitude = largest_magnitude,
    .divide_rows = divide_rows,
    .widen = widen,
    .narrow = narrow,
    .copy = copy,
    .pack_far = pack_far,
    .transpose = transpose,
};

#ifdef HEADRACE_DOT_ISA
extern constexpr Routines HEADRACE_DOT_ISA = [] {
  Routines routines = HEADRACE_ISA;
  routines.name = HWY_STR(HEADRACE_DOT_ISA);
  routines.multiply_int8 = multiply_int8<Int8Dot>;
  routines.rounded_by_4_bits = kRounded<WeightDot<4>, 4>;
  routines.rounded_by_8_bits = kRounded<WeightDot<8>, 8>;
  routines.int8_winograd_of_2 = routines.int8_winograd_of_4 = {};
  return routines;
}();
#endif

#if HWY_TARGET == HWY_AVX3
extern constexpr Routines avx512_bf16 = [] {
  Routines routines = HEADRACE_DOT_ISA;
  routines.name = "avx512_bf16";
  routines.multiply_bfloat16 = multiply<PairProducts>;
  return routines;
}();
#endif

}  // namespace headrace::cpu::simd
