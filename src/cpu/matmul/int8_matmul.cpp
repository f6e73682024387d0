// Products and convolutions of uint8 by int8.
#include <algorithm>
#include <optional>

#include "cpu/conv/im2col.h"
#include "cpu/conv/winograd_tiles.h"
#include "cpu/matmul/gemm.h"

namespace headrace::cpu {
namespace {

using simd::kByteGroup;

constexpr int64_t kMostRows = 144;
constexpr int64_t kMostColumns = 512;

/// A convolution is a product for each group.
int64_t groups_of(const ir::Step& step) {
  const auto* conv = step.core.as<ir::Conv>();
  return conv != nullptr ? conv->groups : 1;
}

std::optional<Tensor> packed_weights(const ir::Step& step, plan::WeightStore& store) {
  const ir::Value& weights = step.operands[1].value;
  const bool by_column = step.core.is<ir::Conv>();
  if (!weights.is_constant() || (!by_column && weights.rank() != 2)) return std::nullopt;
  const int64_t groups = groups_of(step), columns = step.core.dim(-1).sample() / groups;
  const int64_t depth = weights.element_count().sample() / (groups * columns);
  return constant_byte_panels(weights, {groups, depth, columns, by_column}, store);
}

ProductKernel::Shape shape_of(const Setup& setup) {
  const std::span<const int64_t> result = setup.planned.core_shape;
  if (setup.step.core.is<ir::MatMul>()) {
    return {count_elements(result.first(result.size() - 2)), result[result.size() - 2],
            result.back(), setup.layout(0).shape.back()};
  }
  const int64_t groups = groups_of(setup.step);
  return {groups, count_rows(result), result.back() / groups,
          count_elements(std::span(setup.layout(1).shape).subspan(1))};
}

class ByteProduct final : public Kernel {
 public:
  explicit ByteProduct(const Setup& setup)
      : setup_(setup),
        shape_(shape_of(setup)),
        packed_(packed_weights(setup.step, setup.weights)),
        epilogue_(setup, Epilogue::Mode::plain),
        tiling_{Split::at_most(kMostRows, shape_.rows, simd::kTileRows),
                Split::at_most(kMostColumns, shape_.columns, simd::routines().panel_width)} {
    if (const auto* conv = setup.step.core.as<ir::Conv>()) image_.emplace(setup, conv->window);
    spread(tiling_, shape_.count, shape_.depth, setup.threads);
  }

  void run(const Frame& frame) const override {
    frame.for_each(shape_.count * tiling_.count(), [&](int64_t task, Workspace& workspace) {
      run_block(frame, workspace, task / tiling_.count(), tiling_[task % tiling_.count()]);
    });
  }

 private:
  void run_block(const Frame& frame, Workspace& workspace, int64_t index, Block block) const {
    const simd::Routines& routines = simd::routines();
    const int64_t groups = ceil_div(shape_.depth, kByteGroup);
    const int64_t stride = round_up(block.columns, routines.panel_width);
    const Rows<int32_t> sums{workspace.sums.get<int32_t>(block.rows * stride), stride};
    routines.multiply_bytes({block.rows, block.columns, groups,
                             left(frame, index, block, workspace.left),
                             right(frame, index, block, workspace.right), sums,
                             workspace.partial.get<int32_t>(block.rows * groups * kByteGroup)});
    (image_ ? block.column : block.row) += index * (image_ ? shape_.columns : shape_.rows);
    epilogue_.complete(frame, workspace, block, as_matrix(sums.data, DType::i32, stride));
  }

  // What a copy has beyond the depth meets weights of zero.
  Rows<const uint8_t> left(const Frame& frame, int64_t index, const Block& block,
                           Scratch& scratch) const {
    const auto copy = [&, stride = round_up(shape_.depth, 64) + 64] {
      return Rows<uint8_t>{scratch.get<uint8_t>(block.rows * stride), stride};
    };
    if (image_) {
      const Rows<uint8_t> windows = copy();
      Patches<uint8_t>(*image_, shape_.count)
          .copy(image_->stored_pixels<uint8_t>(frame), index,
                {block.row, block.rows, 0, shape_.depth}, windows);
      return windows;
    }
    const Matrix a = matrix_operand(setup_, frame, 0, index).from(block.row, 0);
    if (a.column_stride == 1 && shape_.depth % kByteGroup == 0) {
      return {reinterpret_cast<const uint8_t*>(a.data), a.row_stride};
    }
    const Rows<uint8_t> rows = copy();
    copy_block(a, rows.data, rows.stride, block.rows, shape_.depth);
    return rows;
  }

  const int8_t* right(const Frame& frame, int64_t index, const Block& block,
                      Scratch& scratch) const {
    if (packed_) {
      return static_cast<const int8_t*>(packed_->data()) +
             index * packed_bytes(shape_.depth, shape_.columns) +
             packed_bytes(shape_.depth, block.column);
    }
    const Matrix b = image_ ? as_matrix(setup_.address(1).in(frame), DType::i8, shape_.depth)
                                  .from(index * shape_.columns, 0)
                                  .transposed()
                            : matrix_operand(setup_, frame, 1, index);
    return pack_bytes(b.from(0, block.column), shape_.depth, block.columns,
                      scratch.get<int8_t>(packed_bytes(shape_.depth, block.columns)));
  }

  Setup setup_;
  ProductKernel::Shape shape_;
  std::optional<Tensor> packed_;
  std::optional<Image> image_;
  Epilogue epilogue_;
  Tiling tiling_;
};

}  // namespace

std::unique_ptr<Kernel> make_byte_product(const Setup& setup) {
  const int edge = byte_winograd_edge(setup.step, setup.planned.core_shape, setup.weights);
  return edge != 0 ? make_byte_winograd(setup, edge) : std::make_unique<ByteProduct>(setup);
}

bool pack_byte_weights(const ir::Step& step, plan::WeightStore& weights) {
  const int edge = byte_winograd_edge(step, likely_shape(step), weights);
  if (edge == 0) return packed_weights(step, weights).has_value();
  if (has_fixed_image(step)) byte_winograd_weights(step, weights, edge);
  return true;
}

}  // namespace headrace::cpu
