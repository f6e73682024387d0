#include <cmath>

#include "backend/cases.h"
#include "base/text.h"
#include "ir/quantized.h"
#include "support/layers.h"

namespace headrace::test {
namespace {

using ir::Value;
using enum DType;

/// Every code, so that a sum which saturates would show.
Fill full_range(DType dtype) { return dtype == u8 ? Fill::index(0, 256) : Fill::index(-128, 128); }

Value quantized_input(Graph& g, DType dtype, Shape shape) {
  return g.input(dtype, std::move(shape), full_range(dtype));
}

Value quantized_weight(Graph& g, DType dtype, Sizes shape) {
  return g.weight(dtype, std::move(shape), full_range(dtype));
}

Value dequantized(const Value& values, const Value& zero_point, const Value& scale) {
  return cast(cast(values, i32) - cast(zero_point, i32), f32) * scale;
}

void add_int8_matmuls(Cases& cases) {
  const auto add_linear = [&](const char* name, int64_t k_size, int64_t columns,
                              std::vector<Sizes> calls) {
    cases.push_back({name, Rounding::none, std::move(calls), [=](Graph& g) {
                       const Value sums = int8_matmul(quantized_input(g, u8, {g.size(0), k_size}),
                                                      quantized_weight(g, i8, {k_size, columns}));
                       return Values{sums + g.weight(i32, {columns})};
                     }});
  };
  add_linear("int8_linear", 400, 200, {{33}, {1}, {2}, {7}, {128}, {257}, {0}});
  add_linear("int8_linear_of_odd_sizes", 77, 131, {{13}, {1}, {150}});
  add_linear("deep_int8_linear", 4112, 40, {{20}, {3}});
  // On x86 without VNNI, two neighbours whose sum passes 128 send their group another way.
  const auto add_near_saturation = [&](const char* name, const Fill& input, int64_t largest) {
    cases.push_back({name, Rounding::none, {{20}, {7}}, [=](Graph& g) {
                       const Fill weights = Fill::index(-largest, largest + 1);
                       return Values{int8_matmul(g.input(u8, {g.size(0), 4112}, input),
                                                 g.weight(i8, {4112, 100}, weights))};
                     }});
  };
  add_near_saturation("int8_linear_that_barely_saturates", Fill::index(255, 256), 65);
  add_near_saturation("int8_linear_that_saturates_in_places", full_range(u8), 72);
  cases.push_back({"int8_linear_to_8_bits", Rounding::none, {{70}, {3}}, [](Graph& g) {
                     const Value sums = int8_matmul(quantized_input(g, u8, {g.size(0), 64}),
                                                    quantized_weight(g, i8, {64, 96}));
                     return Values{cast(sums / 512, u8)};
                   }});
  cases.push_back({"int8_matmul_of_variables",
                   Rounding::none,
                   {{17, 35, 29}, {1, 1, 1}, {70, 130, 144}, {4, 5, 0}},
                   [](Graph& g) {
                     const Value a = quantized_input(g, u8, {2, g.size(2), g.size(0)});
                     return Values{int8_matmul(permute(a, {0, 2, 1}),
                                               quantized_input(g, i8, {2, g.size(2), g.size(1)}))};
                   }});
}

void add_int8_convolutions(Cases& cases) {
  const auto add = [&](const char* name, int64_t channels, int64_t filters, int64_t groups,
                       Sliding sliding, bool constant = true) {
    cases.push_back(
        {name, Rounding::none, {{2, 9, 11}, {1, 20, 17}}, [=](Graph& g) {
           const Value x = quantized_input(g, u8, {g.size(0), g.size(1), g.size(2), channels});
           const Sizes shape{filters, sliding.size, sliding.size, channels / groups};
           const Value w =
               constant ? quantized_weight(g, i8, shape) : quantized_input(g, i8, to_dims(shape));
           return Values{int8_conv(x, w, sliding.window(x), groups, sliding.positions(x))};
         }});
  };
  add("int8_conv", 64, 72, 1, {.pad = 1});
  add("int8_conv_of_few_channels", 3, 20, 1, {.size = 5, .stride = 2, .pad = 2});
  add("int8_conv_pointwise", 48, 33, 1, {.size = 1});
  add("int8_conv_in_groups", 18, 30, 3, {.pad = 2, .dilation = 2});
  add("int8_conv_of_variables", 10, 6, 2, {.stride = 2}, false);
}

// The reference multiplies these as floats, so they test the pass and the zero points' algebra.
void add_dequantized(Cases& cases, DType input_type, DType weight_type) {
  const auto input = [=](Graph& g, Shape shape) {
    return dequantized(quantized_input(g, input_type, std::move(shape)),
                       quantized_input(g, input_type, {}), ir::scalar(0.01, f32));
  };
  const auto weights = [=](Graph& g, Sizes shape, const Sizes& each) {
    return dequantized(quantized_weight(g, weight_type, std::move(shape)),
                       quantized_weight(g, weight_type, each),
                       g.weight(f32, each, Fill::normal(0.001)));
  };
  const std::string types = text("{}_by_{}", input_type, weight_type);
  cases.push_back(
      {"dequantized_linear_" + types, Rounding::summed, {{2, 19}, {1, 1}}, [=](Graph& g) {
         return Values{matmul(input(g, {g.size(0), g.size(1), 48}),
                              permute(weights(g, {40, 48}, {40, 1}), {1, 0}))};
       }});
  cases.push_back({"dequantized_conv_" + types, Rounding::summed, {{9, 11}, {4, 3}}, [=](Graph& g) {
                     const Sliding sliding{.stride = 2, .pad = 1};
                     const Value x = input(g, {2, g.size(0), g.size(1), 16});
                     return Values{conv(x, weights(g, {24, 3, 3, 8}, {24, 1, 1, 1}),
                                        sliding.window(x), 2, sliding.positions(x))};
                   }});
}

// Scales are powers of two, so that every back end rounds alike.
void add_conversions(Cases& cases, DType dtype) {
  cases.push_back(
      {named("quantize_and_dequantize", dtype),
       Rounding::none,
       {{3, 230}, {1, 1}, {40, 7}},
       [=](Graph& g) {
         const Shape shape{g.size(0), g.size(1)};
         const Value step = ir::scalar(0.25, f32), half = ir::scalar(0.5, f32);
         const auto quantized = [&](const Value& x) {
           return quantize(x, step, ir::integer_scalar(3, dtype));
         };
         const Value x = g.input(f32, shape, Fill::special());
         const Value sum = dequantized(quantized(x * 8), quantized_input(g, dtype, {}), half) +
                           dequantized(quantized_input(g, dtype, shape),
                                       quantized_input(g, dtype, {g.size(1)}), half);
         const Value again = dequantized(quantized(x * 4), ir::integer_scalar(5, dtype), half);
         const Value other_sign =
             ir::map(ir::MapOp::bit_xor, {cast(quantized(x * 2), u8), ir::integer_scalar(128, u8)});
         const Value raised = ir::map(ir::MapOp::maximum, {x * 64, ir::scalar(-200, f32)});
         const Value wrapped =
             cast(ir::map(ir::MapOp::minimum, {raised, ir::scalar(55, f32)}), dtype);
         const Value by_column = quantize(x * 32, g.input(f32, {g.size(1)}, Fill::index(1, 4)),
                                          quantized_input(g, dtype, {g.size(1)}));
         const Value unscaled = quantize(x * 16, ir::scalar(1, f32), ir::integer_scalar(0, dtype));
         return Values{quantized(sum), wrapped, again, other_sign, by_column, unscaled};
       }});
}

// Rows of every width are taken by tiles of each shape, and read where they lie or through a copy.
void add_chains_after_matmuls(Cases& cases) {
  for (const int64_t columns : {24, 40, 600}) {
    cases.push_back(
        {text("int8_linear_requantized_to_{}", columns),
         Rounding::none,
         {{13}, {1}, {90}},
         [=](Graph& g) {
           const Value sums = int8_matmul(quantized_input(g, u8, {g.size(0), 8}),
                                          quantized_weight(g, i8, {8, columns}));
           const Value other =
               slice(quantized_input(g, i8, {g.size(0), columns + 3}), 1, 2, columns);
           const Value x =
               cast(sums, f32) / 256 +
               dequantized(other, quantized_input(g, i8, {g.size(0), 1}), ir::scalar(0.5, f32));
           const Value leaked = select(ir::map(ir::MapOp::less, {x, ir::scalar(0, f32)}),
                                       x * cast(quantized_weight(g, i8, {columns}), f32), x);
           const Value signed_values =
               quantize(leaked, ir::scalar(1, f32), ir::integer_scalar(0, i8));
           return Values{
               ir::map(ir::MapOp::bit_xor, {cast(signed_values, u8), ir::integer_scalar(128, u8)})};
         }});
  }
}

// Only a true quotient rounds all of these the right way.
void add_near_ties(Cases& cases) {
  cases.push_back(
      {"quantize_near_ties", Rounding::none, {{100}}, [](Graph& g) {
         const Value halves = cast(g.input(i32, {g.size(0), 8}, Fill::index(-140, 140)), f32) + 0.5;
         Values results;
         for (const double scale : {0.037, 0.1, 3e-7, 49.0}) {
           results.push_back(
               quantize(halves * scale, ir::scalar(scale, f32), ir::integer_scalar(-3, i8)));
         }
         results.back() =
             ir::map(ir::MapOp::bit_xor, {cast(results.back(), u8), ir::integer_scalar(128, u8)});
         const Value some_nan = halves * 3 + g.input(f32, halves.shape(), Fill::special()) * 0;
         for (const DType dtype : {u8, i8})
           results.push_back(quantize(some_nan, ir::scalar(1, f32), ir::integer_scalar(0, dtype)));
         return results;
       }});
}

void add_int8_pool(Cases& cases, DType dtype) {
  cases.push_back({named("maxima_with_empty_windows", dtype),
                   Rounding::none,
                   {{9, 11}, {1, 40}},
                   [=](Graph& g) {
                     const Sliding sliding{.size = 2, .stride = 2, .pad = 2};
                     const Value x = quantized_input(g, dtype, {2, g.size(0), g.size(1), 21});
                     const Value maxima =
                         pool(ir::ReduceOp::maximum, x, sliding.window(x), sliding.positions(x));
                     return Values{cast(maxima, f32) + 1};
                   }});
}

// On a GPU its two projections share a step, and for a few rows their kernel does the norm too.
void add_gated_block_matmul(Cases& cases, DType dtype, int64_t k_size, int64_t columns) {
  cases.push_back(
      {named("gated_four_bit_linear", dtype),
       Rounding::products,
       {{1}, {2}, {6}, {33}, {130}},
       [=](Graph& g) {
         const Value x =
             normalize(ir::NormKind::rms, g.input(dtype, {g.size(0), k_size}), 1, 1e-5) *
             g.weight(dtype, {k_size});
         const auto projection = [&] {
           return block_matmul(x, {{4, 32},
                                   quantized_weight(g, u8, {columns, k_size / 2}),
                                   g.weight(dtype, {columns, k_size / 32}, Fill::normal(0.01)),
                                   ir::integer_scalar(8)});
         };
         const Value gate = projection();
         return Values{gate * ir::map(ir::MapOp::sigmoid, {gate}) * projection()};
       }});
}

// Recent GPUs multiply the encodings. With terms of one sign, a long sum shows any lost bits.
void add_float8_matmul(Cases& cases, const std::string& name, int64_t k_size, int64_t columns) {
  cases.push_back(
      {name, Rounding::products, {{33}, {1}, {300}}, [=](Graph& g) {
         const auto through_float8 = [&](const Value& x) {
           const Value bytes = cast(ir::map(ir::MapOp::to_e4m3, {x}), u8);
           const Value zero_points = g.weight(f32, {x.dim(1).sample()}, Fill::normal(0));
           return ir::map(ir::MapOp::from_e4m3, {cast(bytes, f32)}) - zero_points;
         };
         const Value x =
             through_float8(g.input(f32, {g.size(0), k_size}, Fill::normal(40, 20))) * 0.01;
         const auto projection = [&] {
           return matmul(x, through_float8(g.weight(f32, {k_size, columns}, Fill::normal(40, 10))) *
                                g.weight(f32, {columns}, Fill::normal(0.001)));
         };
         return Values{projection() * projection()};
       }});
}

struct BlockCase {
  const char* name;
  ir::BlockMatMul format;
  int64_t k_size;
  int64_t columns;
  bool has_zero_points;
};

/// `lines` is N, or E and N.
ir::BlockWeights block_weights(Graph& g, DType dtype, const BlockCase& c, const Sizes& lines) {
  const int64_t blocks = (c.k_size + c.format.block - 1) / c.format.block;
  const int64_t levels = int64_t{1} << c.format.bits;
  const double spread = 3 / std::sqrt(c.k_size) / static_cast<double>(levels);
  const auto shape = [&](int64_t last) {
    Sizes all = lines;
    all.push_back(last);
    return all;
  };
  return {c.format, quantized_weight(g, u8, shape(blocks * c.format.block * c.format.bits / 8)),
          g.weight(dtype, shape(blocks), Fill::normal(spread)),
          c.has_zero_points ? g.weight(u8, shape(blocks), Fill::index(0, levels))
                            : ir::integer_scalar(levels / 2)};
}

/// Where the format allows rounding to int8, floats that it leaves as they are.
Value block_input(Graph& g, DType dtype, const BlockCase& c, Shape shape) {
  shape.emplace_back(c.k_size);
  if (!c.format.may_round_input) return g.input(dtype, shape);
  const Value place = ir::map(ir::MapOp::remainder, {ir::iota(c.k_size), ir::integer_scalar(16)});
  const Value integers =
      select(ir::map(ir::MapOp::equal, {place, ir::integer_scalar(0)}),
             ir::integer_scalar(-127, i8), g.input(i8, shape, Fill::index(-127, 128)));
  const Value gains = ir::iota(c.k_size) / ir::integer_scalar(32);
  const Value exponents = ir::map(ir::MapOp::remainder, {gains, ir::integer_scalar(3)});
  const Value powers = ir::map(ir::MapOp::shift_left, {ir::integer_scalar(1), exponents});
  return cast(cast(integers, f32) * cast(powers, f32) / 128, dtype);
}

void add_block_matmul(Cases& cases, DType dtype, const BlockCase& c) {
  cases.push_back({named(c.name, dtype),
                   Rounding::products,
                   {{33}, {1}, {2}, {3}, {7}, {130}, {0}},
                   [=](Graph& g) {
                     const ir::BlockWeights weights = block_weights(g, dtype, c, {c.columns});
                     return Values{block_matmul(block_input(g, dtype, c, {g.size(0)}), weights) +
                                   g.weight(dtype, {c.columns})};
                   }});
}

// With 0 bits, the weights are floats. A row is shared by its choices, or there is one for each.
void add_grouped_matmul(Cases& cases, DType dtype, const BlockCase& c, int64_t rows_per_token) {
  constexpr int64_t kMatrices = 5;
  cases.push_back(
      {named(c.name, dtype), Rounding::products, {{9}, {1}, {2}, {170}, {0}}, [=](Graph& g) {
         const Value x = block_input(g, dtype, c, {g.size(0), rows_per_token});
         const Value choices = g.input(i64, {g.size(0), 2}, Fill::index(0, kMatrices));
         if (c.format.bits != 0)
           return Values{
               grouped_matmul(x, choices, block_weights(g, dtype, c, {kMatrices, c.columns}))};
         const Fill fill = Fill::normal(1 / std::sqrt(c.k_size));
         return Values{
             grouped_matmul(x, choices, g.weight(dtype, {kMatrices, c.columns, c.k_size}, fill))};
       }});
}

ir::BlockMatMul with_levels(int64_t block, bool is_high_first) {
  return {.bits = 4,
          .block = block,
          .levels = {0, 1, 3, 4, 9, 12, 15, 2.5, -1, 7, 8, 6, 5, 0.5, 13, 11},
          .is_high_first = is_high_first};
}

}  // namespace

void add_quantized_cases(Cases& cases) {
  add_int8_matmuls(cases);
  add_chains_after_matmuls(cases);
  add_int8_convolutions(cases);
  for (const DType dtype : {u8, i8}) {
    add_conversions(cases, dtype);
    add_int8_pool(cases, dtype);
  }
  add_near_ties(cases);
  add_float8_matmul(cases, "float8_linear", 320, 72);
  add_float8_matmul(cases, "float8_linear_of_odd_sizes", 77, 19);
  add_float8_matmul(cases, "float8_deep_linear", 3200, 32);
  add_dequantized(cases, u8, u8);
  add_dequantized(cases, i8, i8);
  for (const DType dtype : {f32, f16}) {
    add_block_matmul(cases, dtype, {"four_bit_linear", {4, 32}, 320, 136, false});
    add_gated_block_matmul(cases, dtype, 256, 100);
    add_block_matmul(cases, dtype, {"deep_four_bit_linear", {4, 128}, 17000, 6, true});
    add_block_matmul(cases, dtype, {"four_bit_linear_of_odd_sizes", {4, 16}, 77, 67, true});
    add_block_matmul(cases, dtype, {"eight_bit_linear", {8, 24}, 200, 70, true});
    add_block_matmul(cases, dtype, {"linear_of_levels", with_levels(64, true), 192, 70, false});
    add_block_matmul(cases, dtype, {"int8_by_four_bits", {4, 32, true}, 320, 500, false});
    add_block_matmul(cases, dtype, {"int8_by_four_bits_of_odd_sizes", {4, 16, true}, 77, 67, true});
    add_block_matmul(cases, dtype, {"int8_by_eight_bits", {8, 64, true}, 200, 70, true});
    add_grouped_matmul(cases, dtype, {"grouped_linear", {0, 0}, 264, 96, false}, 1);
    add_grouped_matmul(cases, dtype, {"grouped_linear_of_odd_sizes", {0, 0}, 37, 43, false}, 2);
    add_grouped_matmul(cases, dtype, {"grouped_int8_by_four_bits", {4, 32, true}, 672, 70, false},
                       1);
    add_grouped_matmul(cases, dtype, {"grouped_eight_bit_linear", {8, 24}, 70, 33, true}, 2);
    add_grouped_matmul(cases, dtype,
                       {"grouped_linear_of_levels", with_levels(32, false), 96, 40, false}, 2);
  }
  add_block_matmul(cases, bf16, {"int8_by_four_bits", {4, 32, true}, 320, 136, false});
  add_block_matmul(cases, bf16, {"eight_bit_linear", {8, 64}, 128, 64, false});
  add_block_matmul(cases, bf16, {"four_bit_linear", {4, 64}, 256, 200, true});
  add_block_matmul(cases, f16, {"four_bit_linear_of_many_steps", {4, 128}, 4800, 77, true});
  add_block_matmul(cases, f16, {"four_bit_linear_of_small_blocks", {4, 16}, 64, 16, true});
  add_block_matmul(cases, f16, {"eight_bit_linear_of_whole_steps", {8, 32}, 1088, 130, false});
}

}  // namespace headrace::test
