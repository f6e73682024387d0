#include "backend/cases.h"

namespace headrace::test {
namespace {

using ir::Value;
using enum DType;

void add_copies(Cases& cases) {
  for (const DType dtype : {f32, f16, u8, i64}) {
    cases.push_back({named("transposes", dtype),
                     Rounding::none,
                     {{2, 35, 67}, {3, 64, 128}, {1, 1, 1}, {2, 500, 3}, {2, 3, 500}, {0, 4, 4}},
                     [=](Graph& g) {
                       const Value x =
                           g.input(dtype, {g.size(0), g.size(1), g.size(2)}, Fill::special());
                       return Values{permute(x, {0, 2, 1}), permute(x, {1, 0, 2})};
                     }});
    cases.push_back(
        {named("concat", dtype),
         Rounding::none,
         {{2, 5, 3}, {3, 0, 1}, {1, 255, 1}, {2, 16, 40}, {2, 0, 0}},
         [=](Graph& g) {
           const Dim batch = g.size(0);
           const Value cache = g.input(dtype, {batch, 3, g.size(1), 16});
           const Value fresh = permute(g.input(dtype, {batch, g.size(2), 3, 16}), {0, 2, 1, 3});
           const Value left = g.input(dtype, {batch, g.size(1)});
           const Value filler = broadcast_to(ir::scalar(7, dtype), {batch, 3});
           return Values{ir::concat({cache, fresh}, 2), ir::concat({left, filler, left}, 1)};
         }});
  }
  cases.push_back({"concat_of_many", Rounding::none, {{5}, {64}}, [](Graph& g) {
                     Values parts;
                     for (int i = 0; i < 40; ++i)
                       parts.push_back(g.input(f32, {g.size(0), 1 + i % 3}));
                     return Values{concat(parts, 1)};
                   }});
  cases.push_back(
      {"permute_of_rank_7", Rounding::none, {{3}, {1}}, [](Graph& g) {
         return Values{permute(g.input(i32, {2, g.size(0), 2, 3, 2, 5, 3}), {6, 4, 2, 0, 5, 3, 1})};
       }});
  cases.push_back({"outputs_that_are_not_computed", Rounding::none, {{5}, {0}}, [](Graph& g) {
                     const Value x = g.input(f32, {g.size(0), 2});
                     return Values{x, -x, -x, g.weight(f32, {40, 300}), ir::scalar(3, f32)};
                   }});
}

void add_gathers(Cases& cases) {
  for (const DType dtype : {f32, f16}) {
    cases.push_back({named("embedding", dtype),
                     Rounding::none,
                     {{2, 9}, {1, 1}, {5, 70}, {0, 3}},
                     [=](Graph& g) {
                       const Value ids = g.input(i64, {g.size(0), g.size(1)}, Fill::index(-50, 50));
                       return Values{take(g.weight(dtype, {50, 136}), ids, 0)};
                     }});
  }
  cases.push_back({"gathers_of_elements",
                   Rounding::none,
                   {{6, 9, 4}, {1, 1, 1}, {70, 33, 130}, {2, 3, 0}},
                   [](Graph& g) {
                     const Dim m = g.size(0), n = g.size(1), picks = g.size(2);
                     const Value x = g.input(i64, {m, n}, Fill::special());
                     const Value along = g.input(i32, {m, picks}, Fill::index(-n, n));
                     const Value rows = g.input(i64, {picks}, Fill::index(-m, m));
                     const Value columns = g.input(i64, {picks}, Fill::index(0, n));
                     return Values{take_along(x, along, 1), take(x, columns, 1),
                                   gather(x, {rows, columns}), take(ir::iota(m), rows, 0)};
                   }});
  cases.push_back({"gather_of_booleans", Rounding::none, {{40}}, [](Graph& g) {
                     const Value ids = g.input(i64, {g.size(0)}, Fill::index(0, 9));
                     return Values{take(g.input(boolean, {9, 5}), ids, 0)};
                   }});
}

Case scatter_case(const std::string& name, DType dtype, std::optional<ir::ReduceOp> combine) {
  return {named(name, dtype),
          combine ? Rounding::summed : Rounding::none,
          {{9, 20, 5}, {1, 1, 1}, {300, 400, 1}, {4, 0, 3}, {40, 7, 130}},
          [=](Graph& g) {
            const Dim rows = g.size(0), updates = g.size(1), columns = g.size(2);
            const Value data = g.input(dtype, {rows, columns});
            const Value where = g.input(i64, {updates}, Fill::index(0, rows));
            return Values{scatter(data, where, g.input(dtype, {updates, columns}), combine)};
          }};
}

}  // namespace

void add_movement_cases(Cases& cases) {
  cases.push_back({"sum_of_a_matrix_and_a_transposed_gather",
                   Rounding::summed,
                   {{3, 37}, {2, 500}},
                   [](Graph& g) {
                     const Value table = g.input(f16, {g.size(0), 72, 9});
                     const Value indices =
                         g.input(i64, {g.size(0), 72, g.size(1)}, Fill::index(0, 9));
                     const Value matrix = g.input(f16, {g.size(0), g.size(1), 72});
                     return Values{matrix + permute(take_along(table, indices, 2), {0, 2, 1}),
                                   matrix + permute(g.input(f16, indices.shape()), {0, 2, 1})};
                   }});
  add_copies(cases);
  add_gathers(cases);
  cases.push_back(
      {"gather_read_transposed", Rounding::none, {{40, 70}, {3, 3}, {33, 5}}, [](Graph& g) {
         const Value data = g.input(f32, {g.size(0), 50});
         const Value where = g.input(i64, {g.size(0), g.size(1)}, Fill::index(-50, 50));
         const Value picked = take_along(data, where, 1);
         return Values{permute(picked, {1, 0}) + g.input(f32, {g.size(1), g.size(0)})};
       }});
  cases.push_back({"positions_compared_with_a_number_for_each_row",
                   Rounding::none,
                   {{40, 7}, {3, 2500}, {300, 64}},
                   [](Graph& g) {
                     const Value bounds =
                         g.input(i64, {g.size(0), 1}, Fill::index(-3, g.size(1) + 9));
                     const Value columns = ir::iota(g.size(1)) + ir::integer_scalar(2);
                     Values masks;
                     using enum ir::MapOp;
                     for (const ir::MapOp op : {equal, less, less_equal}) {
                       masks.push_back(ir::map(op, {columns, bounds}));
                       masks.push_back(ir::cast(ir::map(op, {bounds, columns}), f32));
                     }
                     return masks;
                   }});
  cases.push_back({"positions_of_a_fixed_length_compared", Rounding::none, {{40}}, [](Graph& g) {
                     const Value bounds = g.input(i64, {g.size(0), 1}, Fill::index(-9, 110));
                     const Value columns = ir::iota(100) + ir::integer_scalar(-5);
                     return Values{ir::map(ir::MapOp::equal, {bounds, slice(columns, 0, 7, 90)}),
                                   ir::map(ir::MapOp::less, {columns * 2, bounds})};
                   }});
  cases.push_back({"positions_of_short_rows_compared", Rounding::none, {{5000, 2}}, [](Graph& g) {
                     const Value rows = unsqueeze(ir::iota(g.size(0)), 1);
                     return Values{ir::map(ir::MapOp::less, {rows, ir::iota(g.size(1))})};
                   }});
  cases.push_back({"positions_divided", Rounding::none, {{3000}, {1}}, [](Graph& g) {
                     const Value a = g.input(i64, {g.size(0)}, Fill::index(0, INT32_MAX));
                     const Value b = g.input(i64, {g.size(0)}, Fill::index(1, 70));
                     return Values{a / b,
                                   ir::map(ir::MapOp::remainder, {cast(a, i32), cast(b, i32)})};
                   }});
  cases.push_back(scatter_case("scatter", f32, std::nullopt));
  for (const DType dtype : {f16, f32, i64})
    cases.push_back(scatter_case("scatter_sum", dtype, ir::ReduceOp::sum));
  cases.push_back(scatter_case("scatter_maximum", i64, ir::ReduceOp::maximum));
  cases.push_back(
      {"scatter_into_one_number", Rounding::none, {{9, 20}, {1, 1}, {300, 0}}, [](Graph& g) {
         const Value data = broadcast_to(g.input(f32, {}), {g.size(0), 6});
         const Value where = g.input(i64, {g.size(1)}, Fill::index(0, g.size(0)));
         return Values{scatter(data, where, g.input(f32, {g.size(1), 6}), std::nullopt)};
       }});
}

}  // namespace headrace::test
