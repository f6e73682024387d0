#include <cmath>

#include "backend/cases.h"
#include "base/dtype.h"
#include "base/text.h"
#include "support/layers.h"

namespace headrace::test {
namespace {

using ir::Value;
using enum DType;

Value transposed(const Value& x) { return move_axis(x, x.rank() - 1, x.rank() - 2); }

void add_constant_weights(Cases& cases, DType dtype) {
  cases.push_back({named("linear_gelu", dtype),
                   Rounding::products,
                   {{33}, {1}, {2}, {7}, {16}, {64}, {128}, {257}, {0}},
                   [=](Graph& g) {
                     return Values{
                         spelled_out_gelu(linear(g, g.input(dtype, {g.size(0), 192}), 320))};
                   }});
  // Its two projections share a step on a GPU.
  cases.push_back({named("gated_linear", dtype),
                   Rounding::products,
                   {{33}, {1}, {3}, {7}, {200}},
                   [=](Graph& g) {
                     const int64_t columns = dtype == f32 ? 67 : 200;
                     const Value x = g.input(dtype, {g.size(0), 192});
                     const Value gate = spelled_out_gelu(linear(g, x, columns));
                     return Values{gate * linear(g, x, columns) + g.input(dtype, gate.shape())};
                   }});

  cases.push_back(
      {named("gated_halves_of_a_linear", dtype), Rounding::products, {{33}, {1}}, [=](Graph& g) {
         const Value both = linear(g, g.input(dtype, {2, g.size(0), 64}), 144);
         return Values{slice(both, 2, 0, 72) * spelled_out_gelu(slice(both, 2, 72, 72))};
       }});
  // A GPU's GEMV does the norm too.
  cases.push_back(
      {named("normalized_linear", dtype), Rounding::products, {{1}, {2}, {3}, {40}}, [=](Graph& g) {
         const Value x = g.input(dtype, {g.size(0), dtype == f16 ? 2312 : 200}, Fill::normal(3));
         const Value sum = x + g.input(dtype, x.shape());
         const auto gain = [&] { return g.weight(dtype, {x.dim(1).sample()}); };
         return Values{
             linear(g, normalize(ir::NormKind::rms, x, 1, 1e-5) * gain(), 70),
             linear(g, normalize(ir::NormKind::standard, sum, 1, 1e-5) * gain() + gain(), 33)};
       }});
  cases.push_back(
      {named("linear_of_odd_sizes", dtype),
       Rounding::products,
       {{13}, {1}, {5}, {150}},
       [=](Graph& g) { return Values{linear(g, g.input(dtype, {g.size(0), 77}), 131)}; }});
  cases.push_back({named("deep_linear_with_residual", dtype),
                   Rounding::products,
                   {{20}, {1}, {130}},
                   [=](Graph& g) {
                     const Value y = linear(g, g.input(dtype, {g.size(0), 2056}), 72);
                     return Values{y + g.input(dtype, {g.size(0), 72})};
                   }});
  if (dtype == bf16) return;
  cases.push_back({named("tall_linear", dtype), Rounding::products, {{4100}, {700}}, [=](Graph& g) {
                     return Values{relu(linear(g, g.input(dtype, {g.size(0), 24}), 136))};
                   }});
  cases.push_back(
      {named("tall_linear_with_residual", dtype), Rounding::products, {{517}}, [=](Graph& g) {
         const Value y = linear(g, g.input(dtype, {g.size(0), 9}), 445);
         return Values{y + g.input(dtype, {g.size(0), 445})};
       }});
  cases.push_back({named("wide_transposed_weights", dtype),
                   Rounding::products,
                   {{3}, {1}, {40}},
                   [=](Graph& g) {
                     const Value table = g.weight(dtype, {3001, 64}, Fill::normal(0.125));
                     return Values{matmul(g.input(dtype, {g.size(0), 64}), transposed(table))};
                   }});
}

void add_odd_shapes(Cases& cases, DType dtype) {
  for (const int64_t edge : {3, 16}) {
    cases.push_back({named(text("tiny_matmuls_of_{}", edge), dtype),
                     Rounding::products,
                     {{101}, {1}, {0}},
                     [=](Graph& g) {
                       const Value a = g.input(dtype, {g.size(0), edge, 5});
                       const Value b = g.input(dtype, {g.size(0), 5, edge});
                       return Values{matmul(a, b) + g.input(dtype, {edge}),
                                     matmul(a, transposed(g.input(dtype, {1, edge, 5})))};
                     }});
  }
  cases.push_back({named("deep_and_narrow_matmul", dtype),
                   Rounding::products,
                   {{19}, {1}, {70}},
                   [=](Graph& g) {
                     const Value x = g.input(dtype, {g.size(0), 8448}, Fill::normal(0.1));
                     return Values{relu(linear(g, x, 10)), matmul(x, transposed(x))};
                   }});
}

void add_variable_operands(Cases& cases, DType dtype) {
  const std::vector<Sizes> sizes{{17, 35, 29}, {1, 1, 1},   {64, 128, 64}, {130, 70, 300},
                                 {1, 200, 90}, {90, 1, 40}, {4, 5, 0},     {4, 0, 5}};
  cases.push_back({named("matmul", dtype), Rounding::products, sizes, [=](Graph& g) {
                     const Value a = g.input(dtype, {g.size(0), g.size(2)}, Fill::normal(0.3));
                     return Values{matmul(a, g.input(dtype, {g.size(2), g.size(1)}))};
                   }});
  if (!is_float(dtype)) return;
  cases.push_back({named("matmul_of_transposes", dtype), Rounding::products, sizes, [=](Graph& g) {
                     const Value a = g.input(dtype, {g.size(2), g.size(0)}, Fill::normal(0.3));
                     const Value b = g.input(dtype, {g.size(1), g.size(2)});
                     return Values{matmul(transposed(a), transposed(b))};
                   }});
  if (dtype == f64) return;
  for (const int swapped : {0, 1, 2, 3}) {
    cases.push_back({named(text("aligned_batched_matmul_{}", swapped), dtype),
                     Rounding::products,
                     {{2, 200, 72, 264}, {1, 48, 400, 56}, {3, 8, 16, 24}},
                     [=](Graph& g) {
                       const auto matrices = [&](int heads, int rows, int columns, bool swaps) {
                         const Shape shape{g.size(0), heads, g.size(swaps ? columns : rows),
                                           g.size(swaps ? rows : columns)};
                         const Value stored = g.input(dtype, shape, Fill::normal(0.3));
                         return swaps ? transposed(stored) : stored;
                       };
                       const Value a = matrices(3, 1, 3, (swapped & 1) != 0);
                       return Values{matmul(a, matrices(1, 3, 2, (swapped & 2) != 0))};
                     }});
  }
  cases.push_back({named("batched_matmul", dtype),
                   Rounding::products,
                   {{2, 9, 21}, {1, 1, 1}, {3, 70, 64}, {0, 2, 2}},
                   [=](Graph& g) {
                     const Value a =
                         g.input(dtype, {g.size(0), 3, g.size(1), 40}, Fill::normal(0.2));
                     const Value b = g.input(dtype, {g.size(0), 1, 40, g.size(2)});
                     return Values{matmul(a, b) * g.input(dtype, {3, g.size(1), 1})};
                   }});
}

}  // namespace

void add_matmul_cases(Cases& cases) {
  for (const DType dtype : {f32, f16, bf16}) add_constant_weights(cases, dtype);
  for (const DType dtype : {f32, f16, f64, i32, i64}) add_variable_operands(cases, dtype);
  for (const DType dtype : {f32, f16, f64}) add_odd_shapes(cases, dtype);
  cases.push_back(
      {"matmul_of_unaligned_views", Rounding::products, {{19}, {1}, {70}}, [](Graph& g) {
         const Value a = slice(g.input(f16, {g.size(0), 72}), 1, 1, 64);
         const Value b = slice(g.input(f16, {64, 48}, Fill::normal(0.125)), 0, 63, 64, -1);
         return Values{matmul(a, b)};
       }});
  cases.push_back({"constant_on_either_side", Rounding::products, {{2, 11}, {1, 70}}, [](Graph& g) {
                     const Value x =
                         g.input(f32, {g.size(0), 3, g.size(1), 16}, Fill::normal(0.25));
                     return Values{matmul(x, g.weight(f32, {3, 16, 20})),
                                   matmul(g.weight(f32, {9, 16}), transposed(x))};
                   }});
  cases.push_back(
      {"epilogue_with_rows_of_two_axes", Rounding::products, {{3, 11}, {2, 70}}, [](Graph& g) {
         const Value y = linear(g, g.input(f32, {g.size(0), g.size(1), 32}), 48);
         const Value keep = g.input(boolean, {g.size(0), g.size(1), 1});
         return Values{cast(select(keep, y, g.input(f32, y.shape())), f16),
                       y + g.input(f32, {g.size(1), 48})};
       }});
  // What lies beside a row must not leak into its sum, even multiplied by zero.
  cases.push_back({"matmul_keeps_nan_to_its_row", Rounding::products, {{150}}, [](Graph& g) {
                     return Values{linear(g, g.input(f32, {g.size(0), 5}, Fill::mask(NAN)), 24)};
                   }});
}

}  // namespace headrace::test
