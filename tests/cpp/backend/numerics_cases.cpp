// Fourier transforms, distances and elimination.
#include "backend/cases.h"
#include "base/text.h"
#include "ir/fourier.h"

namespace headrace::test {
namespace {

using ir::Value;
using enum DType;

Case fourier_case(DType dtype, int64_t parts, int64_t length, bool inverse) {
  return {named(text("fourier_of_{}", length), dtype),
          Rounding::summed,
          {{3}, {1}, {37}, {0}},
          [=](Graph& g) {
            const Value x = g.input(dtype, {parts, g.size(0), length});
            return Values{fourier(x, length, parts == 1 ? length / 2 + 1 : length, inverse)};
          }};
}

}  // namespace

void add_numerics_cases(Cases& cases) {
  cases.push_back(fourier_case(f32, 1, 400, false));
  cases.push_back(fourier_case(f32, 2, 1024, true));
  cases.push_back(fourier_case(f32, 2, 1, false));
  cases.push_back(fourier_case(f32, 2, 2 * 3 * 7 * 13, false));
  cases.push_back(fourier_case(f32, 1, 6000, false));
  cases.push_back(fourier_case(f32, 2, 101, true));
  cases.push_back(fourier_case(f64, 2, 1024, false));
  for (const DType dtype : {f32, f64}) {
    cases.push_back({named("distances", dtype),
                     Rounding::summed,
                     {{5, 37, 9}, {1, 1, 1}, {140, 270, 130}, {3, 4, 0}, {0, 4, 4}},
                     [=](Graph& g) {
                       const Value a = g.input(dtype, {g.size(0), g.size(2)});
                       const Value b = g.input(dtype, {g.size(1), g.size(2)});
                       return Values{ir::map(ir::MapOp::sqrt, {squared_distances(a, b)})};
                     }});
  }
  cases.push_back({"inverse_and_determinant",
                   Rounding::summed,
                   {{50, 3}, {1, 1}, {3, 19}, {2, 40}, {2, 0}},
                   [](Graph& g) {
                     const Value x = g.input(f32, {g.size(0), g.size(1), g.size(1)});
                     return Values{inverse(x), determinant(x)};
                   }});
}

}  // namespace headrace::test
