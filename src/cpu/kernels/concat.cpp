#include <algorithm>
#include <optional>
#include <vector>

#include "base/strided.h"
#include "cpu/blocks.h"
#include "cpu/kernel.h"

namespace headrace::cpu {
namespace {

/// The copy of one operand, as matrices: its last two axes, after merging all that can be.
struct OperandCopy {
  BufferAddress source;
  BufferAddress target;
  std::vector<int64_t> shape;
  std::vector<int64_t> source_strides;
  std::vector<int64_t> target_strides;
  int64_t first_task = 0;
  TaskGrid tiling = {};

  void add_axis(int64_t size, int64_t source_stride, int64_t target_stride) {
    if (!shape.empty() && source_strides.back() == source_stride * size &&
        target_strides.back() == target_stride * size) {
      shape.back() *= size;
      source_strides.back() = source_stride;
      target_strides.back() = target_stride;
      return;
    }
    shape.push_back(size);
    source_strides.push_back(source_stride);
    target_strides.push_back(target_stride);
  }
};

OperandCopy make_part(const ir::ConcreteLayout& layout,
                      const std::vector<int64_t>& target_strides) {
  OperandCopy part{{}, {}, {1}, {0}, {0}};
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.shape[axis] == 1) continue;
    part.add_axis(layout.shape[axis], layout.strides[axis], target_strides[axis]);
  }
  // The target's rows must be dense.
  if (part.target_strides.back() != 1) part.add_axis(1, 1, 1);
  const int64_t columns = part.shape.back();
  constexpr int64_t kMostColumns = 4 * kElementsPerTask;
  constexpr int64_t kColumnAlignment = 64;  // A whole number of cache lines, in any type.
  part.tiling = {split_rows(count_rows(part.shape), columns),
                 Split::at_most(kMostColumns, columns, kColumnAlignment)};
  return part;
}

class ConcatKernel final : public Kernel {
 public:
  explicit ConcatKernel(const Setup& setup) : dtype_(setup.step.core.dtype()) {
    int64_t elements = 0;
    for (int k = 0; k < std::ssize(setup.step.operands); ++k) {
      const int64_t count = count_elements(setup.layout(k).shape);
      if (count == 0) continue;
      OperandCopy& part =
          parts_.emplace_back(make_part(setup.layout(k), setup.planned.outputs[k].strides));
      part.source = setup.address(k);
      part.target = setup.output(k);
      part.first_task = task_count_;
      task_count_ += part.tiling.count();
      elements += count;
    }
    is_small_ = elements <= kElementsPerTask;
    const int64_t rows = parts_.empty() ? 0 : parts_.front().tiling.rows.size;
    const auto has_those_rows = [&](const OperandCopy& part) {
      return part.tiling.rows.size == rows;
    };
    if (!is_small_ && elements <= rows * kElementsPerTask &&
        std::ranges::all_of(parts_, has_those_rows))
      shared_rows_ = split_rows(rows, elements / rows);
  }

  void run(const Frame& frame) const override {
    if (shared_rows_) {
      return frame.for_each(shared_rows_->parts, [&](int64_t task, Workspace&) {
        for (const OperandCopy& part : parts_)
          copy(frame, part,
               {shared_rows_->start(task), shared_rows_->length(task), 0, part.shape.back()});
      });
    }
    const auto copy_task = [&](int64_t task) {
      const OperandCopy& part =
          std::ranges::upper_bound(parts_, task, {}, &OperandCopy::first_task)[-1];
      copy(frame, part, part.tiling[task - part.first_task]);
    };
    if (is_small_) {
      for (int64_t task = 0; task < task_count_; ++task) copy_task(task);
    } else {
      frame.for_each(task_count_, [&](int64_t task, Workspace&) { copy_task(task); });
    }
  }

 private:
  void copy(const Frame& frame, const OperandCopy& part, const MatrixBlock& block) const {
    const auto row_shape = std::span(part.shape).first(part.shape.size() - 1);
    const size_t row_axis = row_shape.size() - 1;
    const Matrix source{part.source.in(frame), dtype_, part.source_strides[row_axis],
                        part.source_strides.back()};
    for (int64_t row = block.row, end = row + block.rows; row < end;) {
      const int64_t rows = std::min(end - row, row_shape.back() - row % row_shape.back());
      const int64_t from = offset_of(row, row_shape, part.source_strides.data());
      const int64_t to = offset_of(row, row_shape, part.target_strides.data());
      copy_block(source.shifted(from).from(0, block.column),
                 part.target.in(frame) + (to + block.column) * size_of(dtype_),
                 part.target_strides[row_axis], rows, block.columns);
      row += rows;
    }
  }

  DType dtype_;
  std::vector<OperandCopy> parts_;
  int64_t task_count_ = 0;
  bool is_small_ = false;
  /// If the parts lie side by side, a task takes some rows of all, while their lines are in cache.
  std::optional<Split> shared_rows_;
};

}  // namespace

std::unique_ptr<Kernel> make_concat(const Setup& setup) {
  return std::make_unique<ConcatKernel>(setup);
}

}  // namespace headrace::cpu
