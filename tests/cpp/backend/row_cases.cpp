// Primitives that work along an axis.
#include <limits>

#include "backend/cases.h"
#include "support/layers.h"

namespace headrace::test {
namespace {

using ir::NormKind;
using ir::ReduceOp;
using ir::Value;
using enum DType;

// Either side of a vector, a warp and a block; long, single and empty.
std::vector<Sizes> row_sizes() {
  return {{5, 37}, {1, 1}, {300, 3}, {9, 32}, {70, 768}, {3, 1025}, {2, 9001}, {0, 4}, {3, 0}};
}

Case reduction(DType dtype, ReduceOp op, const Fill& fill, const std::string& suffix = "") {
  const bool rounds = op == ReduceOp::sum || op == ReduceOp::product;
  return {named(to_string(ir::Reduce{op, 0}) + suffix, dtype),
          rounds ? Rounding::summed : Rounding::none, row_sizes(), [=](Graph& g) {
            return Values{reduce(op, g.input(dtype, {g.size(0), g.size(1)}, fill), {1})};
          }};
}

void add_reductions(Cases& cases) {
  // A mean that is not zero keeps a lone sum from cancelling to nothing.
  for (const DType dtype : {f32, f16, bf16, f64}) {
    cases.push_back(reduction(dtype, ReduceOp::sum, Fill::normal(1, 0.1)));
  }
  cases.push_back(reduction(f32, ReduceOp::maximum, Fill::normal(1, -9)));
  cases.push_back(reduction(f32, ReduceOp::minimum, Fill::special(), "_special"));
  cases.push_back(reduction(f16, ReduceOp::maximum, Fill::special(), "_special"));
  cases.push_back(reduction(i64, ReduceOp::sum, Fill::special()));
  cases.push_back(reduction(i32, ReduceOp::product, Fill::index(1, 4)));
  cases.push_back(reduction(i8, ReduceOp::maximum, Fill::special()));
  cases.push_back(reduction(u64, ReduceOp::minimum, Fill::special()));
  cases.push_back(reduction(boolean, ReduceOp::minimum, {}));
  cases.push_back({"reduce_multiply_float32", Rounding::summed, {{70, 37}, {4, 0}}, [](Graph& g) {
                     const Value x = g.input(f32, {g.size(0), g.size(1)}, Fill::normal(0.1, 1));
                     return Values{reduce(ReduceOp::product, x, {1})};
                   }});
  for (const DType dtype : {f32, f16}) {
    cases.push_back({named("mean_of_a_middle_axis", dtype),
                     Rounding::summed,
                     {{2, 49, 200}, {1, 1, 1}, {3, 700, 5}, {1, 7, 1280}, {1, 2100, 40}},
                     [=](Graph& g) {
                       const Value x = g.input(dtype, {g.size(0), g.size(1), g.size(2)});
                       const Value weights = g.input(dtype, {g.size(0), g.size(1), 1});
                       return Values{mean(x * weights, {1}) + g.input(dtype, {g.size(2)})};
                     }});
  }
  for (const DType dtype : {f32, f64, u8}) {
    cases.push_back(
        {named("extremes_of_the_first_axis", dtype),
         Rounding::none,
         {{3, 700}, {5000, 40}, {70, 3}},
         [=](Graph& g) {
           const Value x =
               g.input(dtype, {g.size(0), g.size(1)}, dtype == u8 ? Fill::special() : Fill{});
           return Values{reduce(ReduceOp::maximum, x, {0}), reduce(ReduceOp::minimum, x, {0})};
         }});
  }
  for (const DType dtype : {f32, f16}) {
    cases.push_back({named("mean_of_pixels", dtype),
                     Rounding::summed,
                     {{2, 49}, {1, 1}, {3, 2500}},
                     [=](Graph& g) {
                       const Value x =
                           g.input(dtype, {g.size(0), g.size(1), 5, 8}, Fill::normal(1, 1));
                       return Values{mean(x * g.input(dtype, {g.size(0), 1, 5, 1}), {1})};
                     }});
  }
  cases.push_back({"sum_of_everything", Rounding::summed, {{300, 1001}, {1, 1}}, [](Graph& g) {
                     const Value x = g.input(f32, {g.size(0), g.size(1)});
                     return Values{reduce(ReduceOp::sum, x * x, {0, 1})};
                   }});
}

Case norm(DType dtype, NormKind kind, const Fill& fill, const std::string& suffix = "") {
  return {named(to_string(ir::Normalize{kind, 0}) + suffix, dtype), Rounding::summed, row_sizes(),
          [=](Graph& g) {
            return Values{normalize(kind, g.input(dtype, {g.size(0), g.size(1)}, fill), 1, 1e-2)};
          }};
}

void add_norms(Cases& cases) {
  for (const DType dtype : {f32, f16, f64}) {
    // Exponentials of these overflow unless the largest is subtracted first.
    cases.push_back(norm(dtype, NormKind::softmax, Fill::normal(3, 100)));
    cases.push_back(norm(dtype, NormKind::standard, Fill::normal(1, 2)));
  }
  cases.push_back(norm(f32, NormKind::log_softmax, Fill::normal(3)));
  cases.push_back(norm(f32, NormKind::rms, Fill::normal()));
  cases.push_back(norm(bf16, NormKind::rms, Fill::normal()));
  cases.push_back(norm(f32, NormKind::softmax, Fill::special(), "_special"));
  cases.push_back(norm(f32, NormKind::softmax,
                       Fill::mask(-std::numeric_limits<double>::infinity(), true), "_masked"));
  for (const DType dtype : {f32, f16}) {
    cases.push_back({named("embeddings_and_norm", dtype),
                     Rounding::summed,
                     {{2, 7}, {1, 1}, {9, 40}},
                     [=](Graph& g) {
                       const Value ids = g.input(i64, {g.size(0), g.size(1)}, Fill::index(0, 30));
                       const Value sum = take(g.weight(dtype, {30, 384}), ids, 0) +
                                         g.input(dtype, {g.size(1), 384});
                       return Values{spelled_out_layer_norm(sum) * g.weight(dtype, {384}) +
                                     g.weight(dtype, {384})};
                     }});
  }
  for (const auto& [dtype, groups] : {std::pair{f32, 24}, {f16, 4}}) {
    cases.push_back({named("group_norm_of_channels_last", dtype),
                     Rounding::summed,
                     {{2, 5, 7}, {1, 1, 3}, {1, 50, 45}, {1, 0, 2}},
                     [dtype = dtype, groups = groups](Graph& g) {
                       const Shape shape{g.size(0), g.size(1), g.size(2), 24};
                       return Values{
                           group_norm(g, g.input(dtype, shape, Fill::normal(1, 2)), groups)};
                     }});
  }
  for (const NormKind kind :
       {NormKind::softmax, NormKind::log_softmax, NormKind::standard, NormKind::rms}) {
    cases.push_back({to_string(ir::Normalize{kind, 0}) + "_across_rows",
                     Rounding::summed,
                     {{21, 700}, {130, 40}},
                     [=](Graph& g) {
                       const Fill fill =
                           kind == NormKind::log_softmax ? Fill::special() : Fill::normal(3);
                       const Value x = g.input(f32, {2, g.size(0), g.size(1)}, fill);
                       return Values{normalize(kind, x, 1, 1e-2)};
                     }});
  }
  cases.push_back({"softmax_of_a_middle_axis", Rounding::summed, {{21, 35}, {2, 1}}, [](Graph& g) {
                     return Values{
                         normalize(NormKind::softmax, g.input(f32, {2, g.size(0), g.size(1)}), 1)};
                   }});
}

Case scan_case(DType dtype, ReduceOp op, const Fill& fill) {
  return {
      named("scan_" + to_string(as_map(op)), dtype), Rounding::summed, row_sizes(),
      [=](Graph& g) { return Values{scan(op, g.input(dtype, {g.size(0), g.size(1)}, fill), 1)}; }};
}

}  // namespace

void add_row_cases(Cases& cases) {
  add_reductions(cases);
  add_norms(cases);
  cases.push_back(scan_case(f32, ReduceOp::sum, Fill::normal()));
  cases.push_back(scan_case(f16, ReduceOp::maximum, Fill::special()));
  cases.push_back(scan_case(i64, ReduceOp::sum, Fill::special()));
  for (const DType dtype : {f32, f16, i32}) {
    cases.push_back({named("scan_of_a_middle_axis", dtype),
                     Rounding::summed,
                     {{2, 37, 300}, {1, 1, 1}, {3, 5000, 3}, {1, 70000, 1}, {2, 0, 5}},
                     [=](Graph& g) {
                       const Value x = g.input(dtype, {g.size(0), g.size(1), g.size(2)});
                       return Values{scan(ReduceOp::sum, x, 1)};
                     }});
  }
}

}  // namespace headrace::test
