// Chooses among the kernels for a convolution, and holds the general one.
#include <algorithm>

#include "cpu/product.h"
#include "cpu/windows.h"

namespace headrace::cpu {
namespace {

bool is_depthwise(const ir::Step& step) {
  const ir::Value& filters = step.core.input(1);
  return filters.dim(-1).is(1) && filters.dim(0).is(step.core.as<ir::Conv>()->groups);
}

/// A product for each group, whose rows are the pixels of the result.
ProductKernel::Shape shape_of(const ir::Step& step, int64_t pixels) {
  const Shape& filters = step.core.input(1).shape();
  const int64_t groups = step.core.as<ir::Conv>()->groups;
  return {groups, pixels, filters.front().sample() / groups,
          product(std::span(filters).subspan(1)).sample()};
}

Matrix filters_of_group(const void* filters, DType dtype, const ProductKernel::Shape& shape,
                        int64_t group) {
  return as_matrix(filters, dtype, shape.depth).from(group * shape.columns, 0).transposed();
}

std::optional<Tensor> packed_filters(const ir::Step& step, plan::WeightStore& weights) {
  const ir::Value& filters = step.operands[1].value;
  if (!filters.is_constant()) return std::nullopt;
  const ProductKernel::Shape shape = shape_of(step, 0);
  return weights.get(
      filters, "panels in groups of " + std::to_string(shape.columns), [&](const Tensor& elements) {
        const int64_t size = packed_size(shape.depth, shape.columns);
        Tensor packed(DType::f32, {shape.count, size});
        for (int64_t group = 0; group < shape.count; ++group) {
          pack_panels(filters_of_group(elements.data(), elements.dtype(), shape, group),
                      shape.depth, shape.columns, packed.elements<float>().data() + group * size);
        }
        return packed;
      });
}

/// A product whose left matrix, of each pixel's window, is written out a block at a time.
class Convolution final : public ProductKernel {
 public:
  explicit Convolution(const Setup& setup)
      : ProductKernel(setup, shape_of(setup.step, count_rows(setup.planned.core_shape)),
                      packed_filters(setup.step, setup.weights)),
        image_(setup, setup.step.core.as<ir::Conv>()->window),
        filters_(setup.address(1)),
        dtype_(setup.step.core.dtype()),
        group_channels_(image_->input_channels / shape().count) {}

  void run(const Call& call) const override {
    image_.widen(call);
    ProductKernel::run(call);
  }

 private:
  /// Pixels `first` up to `end` of one row of the output.
  struct Stretch {
    int64_t first;
    int64_t end;
  };

  simd::Left left(const Call& call, int64_t group, const Block& block,
                  Scratch& scratch) const override {
    const int64_t stride = block.columns + 16, width = image_->output[2];
    const Rows<float> windows{scratch.get(block.rows * stride), stride};
    const float* pixels = image_.pixels(call) + group * group_channels_;
    const int64_t line_depth = image_->size[2] * group_channels_,
                  depth_end = block.column + block.columns;
    for (int64_t r = 0; r < block.rows;) {
      const int64_t output_row = (block.row + r) / width, first = (block.row + r) % width;
      const Stretch stretch{first, std::min(width, first + block.rows - r)};
      for (int64_t k = block.column; k < depth_end;) {
        const int64_t depth = std::min(line_depth - k % line_depth, depth_end - k);
        const int64_t source = image_.source_row(output_row, k / line_depth);
        copy_line(source < 0 ? nullptr : pixels + source * image_->input_channels, stretch,
                  k % line_depth, depth, windows.from(r, k - block.column));
        k += depth;
      }
      r += stretch.end - stretch.first;
    }
    return {windows.data, stride};
  }

  /// The part of `stretch` for which a tap lies within the input's width.
  Stretch inside(Stretch stretch, int64_t tap) const {
    const int64_t shift = tap * image_->dilations[2] - image_->pads[2], step = image_->strides[2];
    const auto reaching = [&](int64_t x) {
      return std::clamp(ceil_div(std::max<int64_t>(x - shift, 0), step), stretch.first,
                        stretch.end);
    };
    return {reaching(0), reaching(image_->input[2])};
  }

  /// Copies `depth` elements from `start` on of one row of each window. `line` is null in the
  /// padding.
  void copy_line(const float* line, Stretch stretch, int64_t start, int64_t depth,
                 Rows<float> target) const {
    const int64_t channels = image_->input_channels, step = image_->strides[2];
    const auto copy = [&](Stretch part, int64_t k, int64_t count) {
      if (part.first >= part.end) return;
      const int64_t x =
          part.first * step + k / group_channels_ * image_->dilations[2] - image_->pads[2];
      simd::routines().copy({line + x * channels + k % group_channels_, step * channels},
                            target.from(part.first - stretch.first, k - start),
                            part.end - part.first, count);
    };
    const auto copy_by_taps = [&](Stretch part) {
      for (int64_t x = part.first; x < part.end; ++x)
        std::fill_n(target[x - stretch.first], depth, 0.0F);
      for (int64_t k = start; line != nullptr && part.first < part.end && k < start + depth;) {
        const int64_t count = std::min(group_channels_ - k % group_channels_, start + depth - k);
        copy(inside(part, k / group_channels_), k, count);
        k += count;
      }
    };
    // Where the taps are adjacent and none is in the padding, they are one run of memory.
    const Stretch whole = inside(inside(stretch, 0), image_->size[2] - 1);
    if (line == nullptr || shape().count > 1 || image_->dilations[2] > 1) {
      copy_by_taps(stretch);
      return;
    }
    copy_by_taps({stretch.first, whole.first});
    copy(whole, start, depth);
    copy_by_taps({whole.end, stretch.end});
  }

  Matrix right(const Call& call, int64_t group) const override {
    return filters_of_group(filters_.in(call), dtype_, shape(), group);
  }

  Block in_result(int64_t group, const Block& block) const override {
    return {block.row, block.rows, group * shape().columns + block.column, block.columns};
  }

  Image image_;
  Address filters_;
  DType dtype_;
  int64_t group_channels_;
};

}  // namespace

std::unique_ptr<Kernel> make_convolution(const Setup& setup) {
  if (is_depthwise(setup.step)) return make_depthwise(setup);
  const int edge = winograd_edge(setup.step, setup.planned.core_shape);
  return edge != 0 ? make_winograd(setup, edge) : std::make_unique<Convolution>(setup);
}

bool pack_convolution_weights(const ir::Step& step, plan::WeightStore& weights) {
  if (is_depthwise(step)) return depthwise_weights(step, weights).has_value();
  const int edge = winograd_edge(step, samples(step.core.shape()));
  if (edge == 0) return packed_filters(step, weights).has_value();
  winograd_weights(step, weights, edge);
  return true;
}

}  // namespace headrace::cpu
