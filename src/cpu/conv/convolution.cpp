// Chooses among the kernels for a convolution, and holds the general one.
#include <algorithm>

#include "cpu/conv/im2col.h"
#include "cpu/conv/narrow.h"
#include "cpu/conv/winograd_tiles.h"
#include "cpu/matmul/plain_matmul.h"

namespace headrace::cpu {
namespace {

bool is_depthwise(const ir::Step& step) {
  const ir::Value& filters = step.core.input(1);
  return filters.dim(-1).is(1) && filters.dim(0).is(step.core.as<ir::Conv>()->groups);
}

/// A GEMM for each group, whose rows are the pixels of the result.
GemmShape shape_of(const ir::Step& step, int64_t pixels) {
  const Shape& filters = step.core.input(1).shape();
  const int64_t groups = step.core.as<ir::Conv>()->groups;
  return {.count = groups,
          .rows = pixels,
          .columns = filters.front().sample() / groups,
          .k_size = product(std::span(filters).subspan(1)).sample()};
}

Matrices filters_of(const GemmShape& shape) {
  return {
      .count = shape.count, .k_size = shape.k_size, .columns = shape.columns, .by_column = true};
}

std::optional<Tensor> packed_filters(const ir::Step& step, plan::WeightStore& weights) {
  const ir::Value& filters = step.operands[1].value;
  if (!filters.is_constant()) return std::nullopt;
  return constant_panels(filters, filters_of(shape_of(step, 0)), weights);
}

/// Along a long signal, blocks of K that each lie in one run of it need no copy.
std::optional<int64_t> run_along_signal(const Setup& setup) {
  constexpr int64_t kShortestSignal = 256, kShortestRun = 64;
  const Image image(setup, setup.step.core.as<ir::Conv>()->window);
  const int64_t depth = setup.step.core.input(1).dim(-1).sample();
  if (image->taps() != image->size[2] || image->output[2] < kShortestSignal) return std::nullopt;
  if (image.is_dense() && image->dilations[2] == 1 && depth == image->input_channels)
    return image->taps() * depth;
  return depth >= kShortestRun && depth % kKBlockAlignment == 0 ? std::optional(depth)
                                                                : std::nullopt;
}

/// A GEMM whose left matrix is made by im2col, a block at a time.
class Im2colConvKernel final : public GemmKernel {
 public:
  explicit Im2colConvKernel(const Setup& setup)
      : GemmKernel(setup, shape_of(setup.step, count_rows(setup.planned.core_shape)),
                   packed_filters(setup.step, setup.weights), {.dense_k = run_along_signal(setup)}),
        image_(setup, setup.step.core.as<ir::Conv>()->window),
        filters_(setup.address(1)),
        dtype_(setup.step.core.dtype()) {}

  void run(const Frame& frame) const override {
    image_.widen(frame);
    GemmKernel::run(frame);
  }

 private:
  simd::Left left(const Frame& frame, int64_t group, const MatrixBlock& block,
                  ScratchBuffer& scratch) const override {
    const Im2col<float> im2col(image_, shape().count);
    if (const Rows<const float> found = im2col.find(image_.pixels(frame), group, block);
        found.data != nullptr)
      return {found.data, found.stride};
    const int64_t stride = block.columns + kRowPadding;
    const Rows<float> windows{scratch.get(block.rows * stride), stride};
    im2col.copy(image_.pixels(frame), group, block, windows);
    return {windows.data, stride};
  }

  simd::Panels right(const Frame& frame, int64_t group, const MatrixBlock& block,
                     ScratchBuffer& scratch) const override {
    return right_of(filters_of(shape()).at(filters_.in(frame), dtype_, group), block, scratch);
  }

  MatrixBlock in_result(int64_t group, const MatrixBlock& block) const override {
    return {block.row, block.rows, group * shape().columns + block.column, block.columns};
  }

  Image image_;
  BufferAddress filters_;
  DType dtype_;
};

class Float64ConvKernel final : public PlainGemmKernel {
 public:
  explicit Float64ConvKernel(const Setup& setup)
      : PlainGemmKernel(setup, shape_of(setup.step, count_rows(setup.planned.core_shape)),
                        simd::array_routines().find_multiply(DType::f64)),
        image_(setup, setup.step.core.as<ir::Conv>()->window),
        filters_(setup.address(1)) {
    if (const ir::Value& filters = setup.step.operands[1].value; filters.is_constant())
      dense_filters_ = setup.weights.get(filters, "dense", std::identity());
  }

 private:
  void copy_left(const Frame& frame, int64_t group, const MatrixBlock& block,
                 void* target) const override {
    Im2col<double>(image_, shape().count)
        .copy(image_.stored_pixels<double>(frame), group, block,
              {static_cast<double*>(target), block.columns});
  }

  Matrix right(const Frame& frame, int64_t group) const override {
    const void* filters = dense_filters_ ? dense_filters_->data() : filters_.in(frame);
    return filters_of(shape()).at(filters, DType::f64, group);
  }

  MatrixBlock in_result(int64_t group, const MatrixBlock& block) const override {
    return {block.row, block.rows, group * shape().columns + block.column, block.columns};
  }

  Image image_;
  BufferAddress filters_;
  std::optional<Tensor> dense_filters_;
};

}  // namespace

std::unique_ptr<Kernel> make_float64_convolution(const Setup& setup) {
  return std::make_unique<Float64ConvKernel>(setup);
}

std::unique_ptr<Kernel> make_convolution(const Setup& setup) {
  if (is_depthwise(setup.step)) return make_depthwise(setup);
  if (is_narrow(setup.step)) return make_narrow(setup);
  const auto variant = choose_winograd(setup.step, setup.planned.core_shape);
  if (variant && filters_suit_winograd(setup.step, setup.weights))
    return make_winograd(setup, *variant);
  return std::make_unique<Im2colConvKernel>(setup);
}

bool pack_convolution_weights(const ir::Step& step, plan::WeightStore& weights) {
  if (is_depthwise(step)) return depthwise_weights(step, weights).has_value();
  if (is_narrow(step)) {
    narrow_weights(step, weights);
    return true;
  }
  const auto variant = choose_winograd(step, likely_shape(step));
  if (variant && !has_fixed_image(step)) return true;
  if (!variant || !filters_suit_winograd(step, weights))
    return packed_filters(step, weights).has_value();
  winograd_weights(step, weights, *variant);
  return true;
}

}  // namespace headrace::cpu
