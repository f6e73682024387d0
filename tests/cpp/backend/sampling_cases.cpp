// Resampling, point sampling and region pooling.
#include "backend/cases.h"
#include "base/text.h"

namespace headrace::test {
namespace {

using ir::Sample;
using ir::Value;
using enum DType;

Case resample_case(DType dtype, int axis, const Dim& channels) {
  return {named(text("resample_axis{}_of_{}_channels", axis, channels), dtype),
          Rounding::summed,
          {{2, 9, 40, 3}, {1, 1, 1, 1}, {70, 33, 12, 5}, {3, 300, 700, 2}, {0, 4, 4, 2}},
          [=](Graph& g) {
            const Dim length = g.size(1), outputs = axis == 2 ? 4 * g.size(2) : g.size(2);
            const Shape shape =
                axis == 1 ? Shape{g.size(0), length, channels} : Shape{g.size(0), channels, length};
            const Value positions = g.input(i64, {outputs, g.size(3)}, Fill::index(0, length));
            const DType real = dtype == f64 ? f64 : f32;
            const Value weights = g.input(real, positions.shape());
            const Value x = g.input(dtype, shape, dtype == u8 ? Fill::special() : Fill{});
            return Values{resample(x, axis, positions, weights) + 1};
          }};
}

Case sample_case(const std::string& name, DType dtype, Sample how, int axes, int64_t channels) {
  return {named("sample_" + name, dtype),
          Rounding::summed,
          {{2, 7, 50}, {1, 1, 9}, {3, 12, 700}, {2, 3, 0}},
          [=](Graph& g) {
            Shape shape{g.size(0), channels, 5};
            shape.insert(shape.end(), axes - 1, g.size(1));
            const Value x = move_axis(g.input(dtype, shape), 1, axes + 1);
            const Value images =
                how.skips_zero_weights ? g.input(i64, {4}, Fill::index(0, g.size(0))) : Value();
            const Value points =
                g.input(f32, {images ? 4 : g.size(0), g.size(2), axes}, Fill::normal(6, 3));
            return Values{sample(how, x, points, images) * 2};
          }};
}

Case region_case(const std::string& name, DType dtype, ir::RegionPool::Method method) {
  return {named("region_" + name, dtype),
          Rounding::summed,
          {{2, 14, 30}, {1, 1, 5}, {1, 40, 0}},
          [=](Graph& g) {
            const Value x = g.input(dtype, {g.size(0), g.size(1), 17, 24});
            const Shape shape{g.size(2), 2, 1};
            // Eighths and powers of two are exact, so that samples fall on the same side of an
            // edge.
            const auto eighths = [&](int64_t lowest, int64_t limit) {
              return cast(g.input(i32, shape, Fill::index(lowest, limit)), f32) / 8;
            };
            const Value starts = ir::map(ir::MapOp::floor, {eighths(-40, 100)});
            const Value counts =
                ir::map(ir::MapOp::shift_left,
                        {ir::integer_scalar(1), g.input(i64, shape, Fill::index(0, 4))});
            const Value regions = ir::concat({starts, eighths(-2, 50), cast(counts, f32)}, 2);
            const Value images = g.input(i64, {g.size(2)}, Fill::index(0, g.size(0)));
            return Values{region_pool(method, x, regions, images, 3, 4) + 1};
          }};
}

}  // namespace

void add_sampling_cases(Cases& cases) {
  for (const DType dtype : {f32, f16}) {
    cases.push_back({named("resample_by_picking_pixels", dtype),
                     Rounding::none,
                     {{5, 7, 12}, {1, 1, 3}},
                     [=](Graph& g) {
                       const auto picked = [&](const Value& x, int axis) {
                         const Value positions =
                             g.input(i64, {g.size(2), 1}, Fill::index(0, x.dim(axis)));
                         return cast(resample(x, axis, positions, ir::scalar(1, f32)), dtype);
                       };
                       const Value x =
                           g.input(dtype, {2, g.size(0), g.size(1), 20}, Fill::special());
                       return Values{picked(picked(x, 1), 2), picked(picked(x, 2), 1)};
                     }});
  }
  for (const DType dtype : {f32, f16, u8}) {
    cases.push_back(resample_case(dtype, 1, 3));
    cases.push_back(resample_case(dtype, 1, 40));
    cases.push_back(resample_case(dtype, 2, 3));
  }
  cases.push_back(
      {"resample_of_planes_stored_as_pixels", Rounding::summed, {{2, 9}, {1, 1}}, [](Graph& g) {
         const Value x = permute(g.input(f32, {g.size(0), g.size(1), 8, 3}), {0, 3, 1, 2});
         const Value rows = g.input(i64, {5, 2}, Fill::index(0, g.size(1)));
         const Value y = resample(x, 2, rows, g.input(f32, {5, 2}));
         return Values{y * g.input(f32, {3, 1, 1})};
       }});
  cases.push_back(resample_case(f64, 1, 2));
  cases.push_back(resample_case(i8, 1, 1));

  using enum Sample::Filter;
  using enum Sample::Padding;
  cases.push_back(sample_case("linear", f32, {linear, zeros}, 2, 24));
  cases.push_back(sample_case("linear", f16, {linear, zeros}, 2, 24));
  cases.push_back(sample_case("of_planes", f16, {linear, mirrors_on_edges}, 2, 4));
  cases.push_back(sample_case("of_chosen_images", f32, {linear, border, true}, 2, 3));
  cases.push_back(sample_case("nearest", f32, {nearest, mirrors_on_centres}, 1, 7));
  cases.push_back(sample_case("cubic", f32, {cubic, mirrors_on_centres}, 2, 8));
  cases.push_back(sample_case("of_volumes", f64, {linear, border}, 3, 6));

  using enum ir::RegionPool::Method;
  cases.push_back(region_case("mean", f32, mean));
  cases.push_back(region_case("mean", f16, mean));
  cases.push_back(region_case("largest_corner", f32, largest_corner));
  cases.push_back(region_case("largest_pixel", f32, largest_pixel));
}

}  // namespace headrace::test
