// Compiled once for each instruction set, as target.cpp is.
#include "cpu/simd/blends.h"
#include "cpu/simd/float64_rows.h"
#include "cpu/simd/folds.h"
#include "cpu/simd/fourier.h"
#include "cpu/simd/linear_attention.h"
#include "cpu/simd/multiply_plain.h"
#include "cpu/simd/narrow_windows.h"
#include "cpu/simd/rearrange.h"
#include "cpu/simd/typed_maps.h"

namespace headrace::cpu::simd::arrays {

using namespace HWY_NAMESPACE;

extern constexpr ArrayRoutines HEADRACE_ISA{
    .vector_bytes = kPackBytes,
    .find_map = find_typed_map,
    .find_cast = find_typed_cast,
    .swish = unary_abreast<swish>,
    .count_from = count_from,
    .find_folds = find_folds,
    .find_extremes = find_extremes,
    .find_float = find_float,
    .select_few = select_few,
    .normalize_across = normalize_across,
    .normalize_float64 = normalize_float64,
    .transpose = transpose_any,
    .subsample = subsample_any,
    .blend = blend,
    .largest_term = largest_term,
    .convolve_to_few = convolve_to_few,
    .convolve_groups = convolve_groups,
    .flat_sum = flat_sum,
    .flat_maximum = slide_flat<Maximum, false>,
    .fourier = fourier,
    .find_multiply = find_multiply,
    .find_squared_distances = find_squared_distances,
    .recur_linearly = recur_linearly,
    .subtract_multiple = subtract_multiple,
};

}  // namespace headrace::cpu::simd::arrays
