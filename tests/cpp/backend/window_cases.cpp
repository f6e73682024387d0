#include <cmath>

#include "backend/cases.h"
#include "support/layers.h"

namespace headrace::test {
namespace {

using ir::ReduceOp;
using ir::Value;
using enum DType;

struct Filters {
  int64_t channels;
  int64_t count;
  int64_t groups = 1;
};

Value image(Graph& g, DType dtype, int64_t channels, const Fill& fill = {}) {
  return g.input(dtype, {g.size(0), g.size(1), g.size(2), channels}, fill);
}

std::vector<Sizes> image_sizes() { return {{2, 9, 13}, {1, 7, 7}, {1, 30, 17}, {0, 8, 8}}; }

Case conv_case(const std::string& name, DType dtype, Filters filters, Sliding sliding) {
  return {named(name, dtype), Rounding::products, image_sizes(), [=](Graph& g) {
            const Value x = image(g, dtype, filters.channels);
            return Values{relu(convolution(g, x, filters.count, sliding, filters.groups))};
          }};
}

Case pool_case(DType dtype, ReduceOp op, int64_t channels, Sliding sliding, const Fill& fill) {
  return {named("pool_" + to_string(as_map(op)), dtype),
          op == ReduceOp::sum ? Rounding::summed : Rounding::none, image_sizes(), [=](Graph& g) {
            const Value x = image(g, dtype, channels, fill);
            return Values{-pool(op, x, sliding.window(x), sliding.positions(x))};
          }};
}

void add_images(Cases& cases, DType dtype) {
  cases.push_back(conv_case("conv_3x3", dtype, {64, 72}, {.pad = 1}));
  cases.push_back(
      conv_case("conv_of_3_channels", dtype, {3, 32}, {.size = 7, .stride = 2, .pad = 3}));
  cases.push_back(conv_case("conv_strided", dtype, {32, 64}, {.stride = 2, .pad = 1}));
  cases.push_back(conv_case("conv_1x1_strided", dtype, {72, 40}, {.size = 1, .stride = 2}));
  cases.push_back(conv_case("conv_dilated_odd", dtype, {5, 7}, {.pad = 1, .dilation = 2}));
  cases.push_back(conv_case("conv_grouped", dtype, {32, 48, 4}, {.pad = 1}));
  cases.push_back(conv_case("conv_in_groups_of_4", dtype, {48, 48, 12}, {.pad = 1}));
  cases.push_back(conv_case("conv_in_groups_of_8", dtype, {32, 32, 4}, {.stride = 2, .pad = 1}));
  cases.push_back(conv_case("conv_in_groups_of_16", dtype, {32, 32, 2}, {.pad = 2, .dilation = 2}));
  cases.push_back(conv_case("conv_in_groups_of_2", dtype, {72, 72, 36}, {.pad = 1}));
  cases.push_back(conv_case("conv_in_groups_of_32", dtype, {96, 96, 3}, {.size = 2}));
  cases.push_back({named("conv_in_groups_that_keep_their_nan", dtype),
                   Rounding::products,
                   {{1, 9, 30}, {1, 16, 16}},
                   [=](Graph& g) {
                     const Value x = image(g, dtype, 16);
                     const Value is_spoiled = ir::map(ir::MapOp::less, {ir::scalar(2.5, dtype), x});
                     const Value spoiled = select(is_spoiled, ir::scalar(NAN, dtype), x);
                     return Values{convolution(g, spoiled, 16, {.pad = 1}, 4)};
                   }});
  cases.push_back(conv_case("conv_to_3_filters", dtype, {37, 3}, {.pad = 1}));
  cases.push_back(conv_case("conv_to_1_filter", dtype, {32, 1}, {.size = 2, .stride = 3}));
  cases.push_back(conv_case("depthwise_of_1_channel", dtype, {1, 1, 1}, {.size = 5, .pad = 1}));
  cases.push_back(conv_case("depthwise_of_3_channels", dtype, {3, 3, 3}, {}));
  cases.push_back(conv_case("depthwise_of_3_strided", dtype, {3, 3, 3},
                            {.stride = 3, .pad = 2, .dilation = 2}));
  cases.push_back(conv_case("depthwise", dtype, {48, 48, 48}, {.pad = 1}));
  cases.push_back(
      conv_case("depthwise_odd", dtype, {19, 19, 19}, {.size = 5, .stride = 2, .pad = 2}));
}

}  // namespace

void add_window_cases(Cases& cases) {
  for (const DType dtype : {f32, f16}) add_images(cases, dtype);
  cases.push_back(conv_case("conv_by_phases", f32, {64, 70}, {.pad = 3, .dilation = 3}));
  cases.push_back({"conv_by_phases_of_a_fixed_image", Rounding::products, {{2}, {1}}, [](Graph& g) {
                     const Value x = g.input(f32, {g.size(0), 16, 23, 64});
                     return Values{relu(convolution(g, x, 64, {.pad = 8, .dilation = 8}))};
                   }});
  cases.push_back(conv_case("conv_unpadded", bf16, {32, 32}, {}));
  cases.push_back(conv_case("conv_unpadded", f32, {35, 37}, {}));
  cases.push_back(conv_case("conv_grouped", f64, {6, 4, 2}, {.pad = 2}));
  cases.push_back(conv_case("conv_strided", f64, {19, 37}, {.stride = 2, .pad = 1}));
  cases.push_back(conv_case("depthwise_strided", f32, {43, 43, 43}, {.stride = 2, .pad = 1}));
  cases.push_back(conv_case("depthwise_5x5", f32, {43, 43, 43}, {.size = 5, .pad = 2}));
  cases.push_back(conv_case("depthwise_7x7", f32, {43, 43, 43}, {.size = 7, .pad = 8}));
  cases.push_back(conv_case("depthwise_dilated", f32, {43, 43, 43}, {.pad = 4, .dilation = 4}));
  cases.push_back(conv_case("depthwise_multiplied", f32, {6, 12, 6}, {.pad = 1}));
  cases.push_back(
      {"deep_conv_with_residual", Rounding::products, {{1, 7, 7}, {2, 1, 1}}, [](Graph& g) {
         const Value y = convolution(g, image(g, f32, 320), 64, {.pad = 1});
         return Values{relu(y + image(g, f32, 64))};
       }});
  cases.push_back({"conv_1d_dilated", Rounding::products, {{2, 700}, {1, 31}}, [](Graph& g) {
                     const Value x = g.input(f16, {g.size(0), g.size(1), 32});
                     return Values{convolution(g, x, 32, {.size = 7, .pad = 15, .dilation = 5}) +
                                   x};
                   }});
  // On a GPU, each warpgroup takes several tiles.
  cases.push_back({"conv_of_a_large_image", Rounding::products, {{3, 190, 270}}, [](Graph& g) {
                     return Values{convolution(g, image(g, f16, 24), 2, {.size = 2})};
                   }});
  cases.push_back({"conv_1d", Rounding::products, {{2, 50}, {1, 5}, {1, 700}}, [](Graph& g) {
                     const Value x = g.input(f32, {g.size(0), g.size(1), 16});
                     return Values{convolution(g, x, 24, {.size = 5, .stride = 3, .pad = 1})};
                   }});
  cases.push_back(
      {"dilated_conv_along_a_signal", Rounding::products, {{2, 300}, {1, 9}}, [](Graph& g) {
         const Value x = g.input(f32, {g.size(0), g.size(1), 128});
         return Values{convolution(g, x, 20, {.pad = 3, .dilation = 3}, 2)};
       }});
  cases.push_back(
      {"pools_of_planes", Rounding::summed, {{2, 30, 41}, {1, 3, 3}, {1, 400, 70}}, [](Graph& g) {
         const Value planes = g.input(f32, {g.size(0), 5, g.size(1), g.size(2)});
         const Value x = move_axis(planes, 1, 3);
         const auto pooled = [&](ReduceOp op, const Sliding& sliding) {
           return move_axis(pool(op, x, sliding.window(x), sliding.positions(x)), 3, 1);
         };
         return Values{pooled(ReduceOp::maximum, {.stride = 2, .pad = 1}),
                       pooled(ReduceOp::sum, {.size = 2, .stride = 3, .pad = 4, .dilation = 2})};
       }});
  cases.push_back({"conv_and_pool_3d", Rounding::products, {{5, 6, 7}, {2, 2, 9}}, [](Graph& g) {
                     const Value x = g.input(f32, {2, g.size(0), g.size(1), g.size(2), 4});
                     const Sliding sliding{.size = 2, .stride = 2};
                     return Values{
                         convolution(g, x, 10, {.pad = 1}),
                         pool(ReduceOp::maximum, x, sliding.window(x), sliding.positions(x))};
                   }});
  cases.push_back(
      {"conv_3d_of_many_channels", Rounding::products, {{5, 6, 7}, {3, 9, 4}}, [](Graph& g) {
         const Value x = g.input(f16, {2, g.size(0), g.size(1), g.size(2), 40});
         const ir::Window uneven{{2, 3, 1}, {1, 2, 1}, {2, 1, 1}, {1, 1, 0}};
         const Value weights = g.weight(f16, {24, 2, 3, 1, 40}, Fill::normal(0.06));
         return Values{convolution(g, x, 72, {.stride = 2, .pad = 1}),
                       conv(x, weights, uneven, 1, {x.dim(1), ceil_div(x.dim(2), 2), x.dim(3)})};
       }});
  cases.push_back({"conv_of_variable_weights_and_uneven_window",
                   Rounding::products,
                   {{2, 9, 12}, {1, 4, 7}},
                   [](Graph& g) {
                     const Value x = image(g, f32, 8);
                     const Value weights = g.input(f32, {12, 2, 3, 8}, Fill::normal(0.15));
                     const ir::Window window{{2, 3}, {1, 2}, {3, 1}, {2, 0}};
                     return Values{conv(x, weights, window, 1, {x.dim(1), floor_div(x.dim(2), 2)})};
                   }});
  cases.push_back({"patch_embedding", Rounding::products, {{2}, {1}}, [](Graph& g) {
                     const Value x = permute(g.input(f32, {g.size(0), 3, 16, 24}), {0, 2, 3, 1});
                     return Values{convolution(g, x, 40, {.size = 4, .stride = 4})};
                   }});
  cases.push_back(pool_case(f32, ReduceOp::maximum, 19, {.stride = 2, .pad = 1}, Fill::special()));
  cases.push_back(
      pool_case(f16, ReduceOp::maximum, 64, {.stride = 2, .pad = 1}, Fill::normal(1, -3)));
  cases.push_back(pool_case(i8, ReduceOp::maximum, 5, {.size = 2, .dilation = 2}, Fill::special()));
  cases.push_back(pool_case(u8, ReduceOp::maximum, 70, {.stride = 2, .pad = 4}, Fill::special()));
  cases.push_back(pool_case(bf16, ReduceOp::maximum, 1, {.stride = 2, .pad = 1}, Fill::special()));
  cases.push_back(pool_case(f64, ReduceOp::maximum, 9, {.stride = 2, .pad = 1}, Fill::special()));
  cases.push_back(pool_case(f64, ReduceOp::sum, 3, {.pad = 1}, Fill::normal()));
  cases.push_back(pool_case(f16, ReduceOp::sum, 20, {.size = 5, .pad = 2}, Fill::normal()));
  cases.push_back(
      {"windows_over_a_long_signal", Rounding::products, {{2, 20000}, {1, 40}}, [](Graph& g) {
         const Value x = g.input(f32, {g.size(0), g.size(1), 1});
         const Sliding sliding{.size = 31, .pad = 9};
         return Values{convolution(g, x, 1, sliding),
                       pool(ReduceOp::sum, x, sliding.window(x), sliding.positions(x))};
       }});
  cases.push_back(pool_case(f32, ReduceOp::sum, 40, {.pad = 1}, Fill::normal()));
}

}  // namespace headrace::test
