#include <algorithm>

#include "backend/cases.h"
#include "base/dtype.h"
#include "base/elements.h"

namespace headrace::test {
namespace {

using ir::MapOp;
using ir::Value;
using enum DType;

constexpr std::initializer_list<DType> kEveryType{f32, f16, bf16, f64, i8,  u8,     i16,
                                                  u16, i32, u32,  i64, u64, boolean};

/// Row `i` of the result is that of `choices[i]`, so that one kernel tests many operations.
Value row_by_row(const Values& choices) {
  Value result = choices.front();
  for (size_t i = 1; i < choices.size(); ++i) {
    Sizes chosen(choices.size());
    chosen[i] = 1;
    const Value mask = ir::constant(from_integers(boolean, {std::ssize(chosen), 1}, chosen));
    result = select(mask, choices[i], result);
  }
  return result;
}

std::vector<MapOp> ops_between(MapOp first, MapOp last) {
  std::vector<MapOp> ops{first};
  while (ops.back() != last) ops.push_back(static_cast<MapOp>(static_cast<int>(ops.back()) + 1));
  return ops;
}

Case each_op(const std::string& name, DType dtype, const std::vector<MapOp>& ops) {
  return {
      named(name, dtype), Rounding::per_element, {{1031}, {256}, {1}, {0}}, [=](Graph& g) {
        const Shape shape{std::ssize(ops), g.size(0)};
        const Value a = g.input(dtype, shape, Fill::special());
        const Value b = g.input(dtype, shape, Fill::special());
        Values results;
        for (const MapOp op : ops) {
          results.push_back(cast(ir::map(op, arity(op) == 1 ? Values{a} : Values{a, b}), dtype));
        }
        return Values{row_by_row(results)};
      }};
}

void add_each_op(Cases& cases) {
  using enum MapOp;
  for (const DType dtype : {f32, f16, f64}) {
    cases.push_back(each_op("floor_to_atan", dtype, ops_between(floor, atan)));
    cases.push_back(each_op("sinh_to_is_nan", dtype, ops_between(sinh, is_nan)));
  }
  cases.push_back(each_op("activations", bf16, {sqrt, exp, log, tanh, erf, sigmoid, gelu, is_nan}));
  for (const DType dtype : kEveryType) {
    if (dtype == boolean) continue;
    cases.push_back(each_op("arithmetic", dtype,
                            {negate, abs, sign, add, subtract, multiply, divide, remainder, power,
                             minimum, maximum, equal, less, less_equal}));
  }
  for (const DType dtype : {i8, u16, i32, i64, u64}) {
    cases.push_back(
        each_op("bits", dtype, {bit_not, bit_and, bit_or, bit_xor, shift_left, shift_right}));
  }
  cases.push_back(
      each_op("logic", boolean, {bit_not, bit_and, bit_or, bit_xor, minimum, maximum, equal}));
}

void add_casts(Cases& cases) {
  for (const DType from : {f32, f16, bf16, f64, i8, u32, i64, u64, boolean}) {
    cases.push_back({named("casts_from", from), Rounding::none, {{517}, {64}}, [=](Graph& g) {
                       const Value x =
                           g.input(from, {std::ssize(kEveryType), g.size(0)}, Fill::special());
                       Values results;
                       for (const DType to : kEveryType) {
                         results.push_back(cast(cast(x, to), is_float(from) ? f64 : i64));
                       }
                       return Values{row_by_row(results)};
                     }});
  }
  cases.push_back({"casts_saturate", Rounding::none, {{300}}, [](Graph& g) {
                     const Value x = g.input(f32, {4, g.size(0)}, Fill::normal(1e19));
                     Values results;
                     for (const DType to : {i64, u64, i32, u8})
                       results.push_back(cast(cast(x, to), i64));
                     return Values{row_by_row(results)};
                   }});
}

}  // namespace

void add_elementwise_cases(Cases& cases) {
  add_each_op(cases);
  add_casts(cases);
  for (const DType dtype : {f32, f16}) {
    cases.push_back({named("broadcasts", dtype),
                     Rounding::summed,
                     {{3, 5, 37}, {2, 70, 512}, {1, 1, 1}, {300, 2, 3}, {2, 0, 4}, {4, 9, 1}},
                     [=](Graph& g) {
                       const Dim a = g.size(0), b = g.size(1), c = g.size(2);
                       const Value x = g.input(dtype, {a, b, c}), row = g.input(dtype, {c});
                       const Value column = g.input(dtype, {b, 1}), one = g.input(dtype, {});
                       return Values{(x * row + column) * 0.25 - one};
                     }});
    cases.push_back({named("strided_operands", dtype),
                     Rounding::summed,
                     {{7, 33}, {64, 128}, {1, 1}, {130, 3}, {0, 2}},
                     [=](Graph& g) {
                       const Dim m = g.size(0), n = g.size(1);
                       const Value transposed = permute(g.input(dtype, {n, m}), {1, 0});
                       const Value reversed = slice(g.input(dtype, {m, n}), 1, n - 1, n, -1);
                       const Value shifted = slice(g.input(dtype, {m, n + 3}), 1, 1, n);
                       const Value spaced = slice(g.input(dtype, {m * 2, n * 3}), 1, 2, n, 3);
                       return Values{transposed + reversed - shifted * slice(spaced, 0, 0, m, 2)};
                     }});
  }
  cases.push_back({"long_vector", Rounding::per_element, {{300007}, {262144}}, [](Graph& g) {
                     return Values{ir::map(MapOp::sigmoid, {g.input(f32, {g.size(0)})})};
                   }});
  cases.push_back({"positions_and_sizes", Rounding::none, {{5, 7}, {1, 300}, {0, 2}}, [](Graph& g) {
                     const Shape shape{g.size(0), g.size(1)};
                     const Value flat = ir::positions(shape, 0) * ir::size_scalar(shape[1]) +
                                        ir::positions(shape, 1);
                     return Values{flat + ir::integer_scalar((int64_t{1} << 62) + 1),
                                   ir::size_vector({shape[0], 4, shape[0] * shape[1]})};
                   }});
}

}  // namespace headrace::test
