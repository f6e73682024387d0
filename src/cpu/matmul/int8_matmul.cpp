// Matmuls and convolutions of uint8 by int8.
#include <algorithm>
#include <optional>

#include "cpu/conv/im2col.h"
#include "cpu/conv/winograd_tiles.h"
#include "cpu/matmul/gemm.h"

namespace headrace::cpu {
namespace {

using simd::kInt8Group;

constexpr int64_t kMostRows = 144;
constexpr int64_t kMostColumns = 512;
constexpr int64_t kCacheLineBytes = 64;

/// A convolution is a GEMM for each group.
int64_t groups_of(const ir::Step& step) {
  const auto* conv = step.core.as<ir::Conv>();
  return conv != nullptr ? conv->groups : 1;
}

std::optional<Tensor> packed_weights(const ir::Step& step, plan::WeightStore& store) {
  const ir::Value& weights = step.operands[1].value;
  const bool by_column = step.core.is<ir::Conv>();
  if (!weights.is_constant() || (!by_column && weights.rank() != 2)) return std::nullopt;
  const int64_t groups = groups_of(step);
  const int64_t columns = step.core.dim(-1).sample() / groups;
  const int64_t k_size = weights.element_count().sample() / (groups * columns);
  return constant_int8_panels(weights, {groups, k_size, columns, by_column}, store);
}

GemmShape shape_of(const Setup& setup) {
  const std::span<const int64_t> result = setup.planned.core_shape;
  if (setup.step.core.is<ir::MatMul>()) {
    return {.count = count_elements(result.first(result.size() - 2)),
            .rows = result[result.size() - 2],
            .columns = result.back(),
            .k_size = setup.layout(0).shape.back()};
  }
  const int64_t groups = groups_of(setup.step);
  return {.count = groups,
          .rows = count_rows(result),
          .columns = result.back() / groups,
          .k_size = count_elements(std::span(setup.layout(1).shape).subspan(1))};
}

class Int8GemmKernel final : public Kernel {
 public:
  explicit Int8GemmKernel(const Setup& setup)
      : setup_(setup),
        shape_(shape_of(setup)),
        packed_(packed_weights(setup.step, setup.weights)),
        epilogue_(setup, Epilogue::Mode::plain),
        tiling_{Split::at_most(kMostRows, shape_.rows, simd::kTileRows),
                Split::at_most(kMostColumns, shape_.columns, simd::routines().panel_width)} {
    if (const auto* conv = setup.step.core.as<ir::Conv>()) image_.emplace(setup, conv->window);
    spread(tiling_, shape_.count, shape_.k_size, setup.threads);
  }

  void run(const Frame& frame) const override {
    frame.for_each(shape_.count * tiling_.count(), [&](int64_t task, Workspace& workspace) {
      run_block(frame, workspace, task / tiling_.count(), tiling_[task % tiling_.count()]);
    });
  }

 private:
  void run_block(const Frame& frame, Workspace& workspace, int64_t index, MatrixBlock block) const {
    const simd::Routines& routines = simd::routines();
    const int64_t groups = ceil_div(shape_.k_size, kInt8Group);
    const int64_t stride = round_up(block.columns, routines.panel_width);
    const Rows<int32_t> sums{workspace.sums.get<int32_t>(block.rows * stride), stride};
    routines.multiply_int8(
        {.rows = block.rows,
         .columns = block.columns,
         .groups = groups,
         .a = left(frame, index, block, workspace.left),
         .b = right(frame, index, block, workspace.right),
         .c = sums,
         .spare = workspace.partial.get<int32_t>(block.rows * groups * kInt8Group)});
    // A convolution's groups lie side by side, and a matmul's batch one below another.
    if (image_) {
      block.column += index * shape_.columns;
    } else {
      block.row += index * shape_.rows;
    }
    epilogue_.complete(frame, workspace, block, as_matrix(sums.data, DType::i32, stride));
  }

  // What a copy has beyond K meets weights of zero.
  Rows<const uint8_t> left(const Frame& frame, int64_t index, const MatrixBlock& block,
                           ScratchBuffer& scratch) const {
    const auto copy = [&, stride = round_up(shape_.k_size, kCacheLineBytes) + kCacheLineBytes] {
      return Rows<uint8_t>{scratch.get<uint8_t>(block.rows * stride), stride};
    };
    if (image_) {
      const Rows<uint8_t> windows = copy();
      Im2col<uint8_t>(*image_, shape_.count)
          .copy(image_->stored_pixels<uint8_t>(frame), index,
                {block.row, block.rows, 0, shape_.k_size}, windows);
      return windows;
    }
    const Matrix a = matrix_operand(setup_, frame, 0, index).from(block.row, 0);
    if (a.column_stride == 1 && shape_.k_size % kInt8Group == 0) {
      return {reinterpret_cast<const uint8_t*>(a.data), a.row_stride};
    }
    const Rows<uint8_t> rows = copy();
    copy_block(a, rows.data, rows.stride, block.rows, shape_.k_size);
    return rows;
  }

  const int8_t* right(const Frame& frame, int64_t index, const MatrixBlock& block,
                      ScratchBuffer& scratch) const {
    if (packed_) {
      return static_cast<const int8_t*>(packed_->data()) +
             index * packed_int8_size(shape_.k_size, shape_.columns) +
             packed_int8_size(shape_.k_size, block.column);
    }
    const Matrix b = image_ ? as_matrix(setup_.address(1).in(frame), DType::i8, shape_.k_size)
                                  .from(index * shape_.columns, 0)
                                  .transposed()
                            : matrix_operand(setup_, frame, 1, index);
    return pack_int8_panels(b.from(0, block.column), shape_.k_size, block.columns,
                            scratch.get<int8_t>(packed_int8_size(shape_.k_size, block.columns)));
  }

  Setup setup_;
  GemmShape shape_;
  std::optional<Tensor> packed_;
  std::optional<Image> image_;
  Epilogue epilogue_;
  TaskGrid tiling_;
};

}  // namespace

std::unique_ptr<Kernel> make_int8_gemm(const Setup& setup) {
  const auto variant = choose_int8_winograd(setup.step, setup.planned.core_shape, setup.weights);
  return variant ? make_int8_winograd(setup, *variant) : std::make_unique<Int8GemmKernel>(setup);
}

bool pack_int8_weights(const ir::Step& step, plan::WeightStore& weights) {
  const auto variant = choose_int8_winograd(step, likely_shape(step), weights);
  if (!variant) return packed_weights(step, weights).has_value();
  if (has_fixed_image(step)) int8_winograd_weights(step, weights, *variant);
  return true;
}

}  // namespace headrace::cpu
