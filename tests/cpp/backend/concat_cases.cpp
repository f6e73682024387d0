// Steps that write into the slices of a Concat, and steps that read such slices.
#include "backend/cases.h"
#include "base/text.h"
#include "ir/quantized.h"
#include "support/layers.h"

namespace headrace::test {
namespace {

using ir::ReduceOp;
using ir::Value;
using enum DType;

std::vector<Sizes> image_sizes() { return {{2, 10, 14}, {1, 2, 2}, {1, 30, 18}, {0, 8, 8}}; }

Value image(Graph& g, DType dtype, int64_t channels, const Fill& fill = {}) {
  return g.input(dtype, {g.size(0), g.size(1), g.size(2), channels}, fill);
}

Value pooled(ReduceOp op, const Value& x, Sliding sliding) {
  return pool(op, x, sliding.window(x), sliding.positions(x));
}

void add_networks(Cases& cases, DType dtype) {
  for (const int64_t growth : {12, 32}) {
    cases.push_back(
        {named(text("dense_block_growing_by_{}", growth), dtype), Rounding::products, image_sizes(),
         [=](Graph& g) { return Values{dense_block(g, image(g, dtype, 64), 3, growth)}; }});
  }
  // Each kind of window kernel reads a slice, and writes one.
  cases.push_back(
      {named("skip_connection", dtype), Rounding::products, image_sizes(), [=](Graph& g) {
         const Value skip = relu(convolution(g, image(g, dtype, 8), 64, {.pad = 1}));
         const Values parts{skip,
                            convolution(g, skip, 32, {.pad = 1}),
                            convolution(g, skip, 16, {.size = 1}),
                            convolution(g, skip, 24, {.pad = 2, .dilation = 2}),
                            convolution(g, skip, 32, {.pad = 1}, 4),
                            convolution(g, skip, 64, {.pad = 1}, 64),
                            pooled(ReduceOp::maximum, skip, {.pad = 1})};
         return Values{concat(parts, 3), convolution(g, skip, 8, {.stride = 2, .pad = 1})};
       }});
  // The rows of the inner part are not evenly spaced.
  cases.push_back(
      {named("convolution_into_a_frame", dtype), Rounding::products, image_sizes(), [=](Graph& g) {
         const auto framed = [&](Value x) {
           for (const int axis : {1, 2}) {
             Shape shape = x.shape();
             shape[axis] = 1;
             const Value border = broadcast_to(ir::scalar(axis, dtype), shape);
             x = ir::concat({border, x, border}, axis);
           }
           return x;
         };
         const Value x = image(g, dtype, 16);
         return Values{framed(convolution(g, x, 16, {.pad = 1})),
                       framed(convolution(g, x, 16, {.pad = 1}, 16)),
                       framed(normalize(ir::NormKind::softmax, x, 3))};
       }});
}

void add_every_axis(Cases& cases, DType dtype) {
  for (const int axis : {0, 1, 2}) {
    cases.push_back({named(text("parts_along_axis_{}", axis), dtype),
                     Rounding::products,
                     {{3, 5}, {1, 1}, {7, 130}, {2, 0}},
                     [=](Graph& g) {
                       const Shape shape{g.size(0), g.size(1), 24};
                       const Value x = g.input(dtype, shape);
                       const Value deep = g.input(dtype, {g.size(0), g.size(1), 24, 3});
                       const Value shared = x * g.weight(dtype, {24});
                       const Values parts{x,
                                          shared,
                                          linear(g, x, 24),
                                          shared,
                                          normalize(ir::NormKind::rms, x, 2, 1e-5),
                                          reshape(reduce(ReduceOp::sum, deep, {3}), shape),
                                          scan(ReduceOp::maximum, x, 2)};
                       return Values{concat(parts, axis), -shared};
                     }});
  }
}

void add_int8(Cases& cases) {
  cases.push_back(
      {"int8_dense_block", Rounding::none, image_sizes(), [](Graph& g) {
         const Sliding sliding{.pad = 1};
         Value x = pooled(ReduceOp::maximum, image(g, u8, 32, Fill::index(0, 256)), sliding);
         for (int layer = 0; layer < 2; ++layer) {
           const Value filters = g.weight(i8, {32, 3, 3, x.dim(3).sample()});
           const Value sums = int8_conv(x, filters, sliding.window(x), 1, sliding.positions(x));
           const Value y =
               quantize(cast(sums, f32), ir::scalar(512, f32), ir::integer_scalar(128, u8));
           x = ir::concat({x, pooled(ReduceOp::maximum, y, sliding), y}, 3);
         }
         return Values{x};
       }});
}

}  // namespace

void add_concat_cases(Cases& cases) {
  for (const DType dtype : {f32, f16}) {
    add_networks(cases, dtype);
    add_every_axis(cases, dtype);
  }
  add_int8(cases);
}

}  // namespace headrace::test
