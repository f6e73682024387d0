// Primitives that give positions.
#include "backend/cases.h"

namespace headrace::test {
namespace {

using ir::ReduceOp;
using ir::Value;
using enum DType;

Case sort_case(const std::string& name, DType dtype, bool descending, const Fill& fill) {
  return {named(name, dtype),
          Rounding::none,
          {{5, 3, 34},
           {1, 1, 0},
           {70, 64, 0},
           {2, 5, 2995},
           {2, 1100, 0},
           {3, 0, 4},
           {40, 2, 9},
           {1, 300, 70000},
           {1, 9000, 200}},
          [=](Graph& g) {
            const Value x = g.input(dtype, {g.size(0), g.size(1) + g.size(2)}, fill);
            return Values{argsort(x, 1, g.size(1), descending)};
          }};
}

Case arg_case(const std::string& name, DType dtype, const Fill& fill) {
  return {named(name, dtype),
          Rounding::none,
          {{5, 37, 1},
           {1, 1, 1},
           {700, 10, 1},
           {2, 21, 900},
           {3, 1025, 1},
           {2, 40000, 1},
           {1, 300, 3},
           {0, 4, 2}},
          [=](Graph& g) {
            const Value x = g.input(dtype, {g.size(0), g.size(1), g.size(2)}, fill);
            return Values{arg_reduce(ReduceOp::maximum, x, 1),
                          arg_reduce(ReduceOp::minimum, x, 1, /*takes_last=*/true)};
          }};
}

/// Its mask is true once in each `period`, at a place that is data.
Case compact_case(int64_t period) {
  return {"compact_one_in_" + std::to_string(period),
          Rounding::none,
          {{7}, {1}, {5000}, {0}},
          [=](Graph& g) {
            const Value places = g.input(i64, {g.size(0), 1}, Fill::index(0, period));
            const Value mask = ir::map(ir::MapOp::equal, {places, ir::iota(period)});
            return Values{compact(merge_axes(mask, 0, 2), g.size(0))};
          }};
}

}  // namespace

void add_selection_cases(Cases& cases) {
  cases.push_back(sort_case("argsort_descending_special", f32, true, Fill::special()));
  cases.push_back(sort_case("argsort_descending", f32, true, Fill::normal()));
  cases.push_back(sort_case("argsort", f16, false, Fill::special()));
  cases.push_back(sort_case("argsort", f64, false, Fill::normal()));
  cases.push_back(sort_case("argsort", i64, false, Fill::special()));
  cases.push_back(sort_case("argsort_descending", i8, true, Fill::special()));
  cases.push_back(arg_case("arg_reduce", f32, Fill::normal()));
  cases.push_back(arg_case("arg_reduce_special", f32, Fill::special()));
  cases.push_back(arg_case("arg_reduce", f16, Fill::normal()));
  cases.push_back(arg_case("arg_reduce", i64, Fill::special()));
  cases.push_back(arg_case("arg_reduce", u8, Fill::special()));
  cases.push_back(compact_case(2));
  cases.push_back(compact_case(37));
}

}  // namespace headrace::test
