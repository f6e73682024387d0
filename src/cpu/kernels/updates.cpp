// The primitives that change some rows of a tensor. In its place, they touch no others.
#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/blocks.h"
#include "cpu/formula/computed_type.h"
#include "cpu/formula/map_functions.h"
#include "cpu/kernel.h"
#include "ir/scalar_ops.h"

namespace headrace::cpu {
namespace {

// Threads take columns, so that each applies the updates in their order.
class ScatterKernel final : public Kernel {
 public:
  explicit ScatterKernel(const Setup& setup)
      : combine_(setup.step.core.as<ir::Scatter>()->combine),
        dtype_(setup.step.core.dtype()),
        data_(setup.address(0)),
        rows_(setup.address(1)),
        updates_(setup.address(2)),
        output_(setup.output()),
        update_count_(setup.layout(1).shape[0]),
        data_step_(is_dense(setup.step.operands[0].layout) ? 1 : 0),
        copies_(Split::at_most(kElementsPerCopy, count_elements(setup.planned.core_shape))),
        columns_(Split::at_most(kElementsPerTask / (update_count_ + 1), setup.planned.core_shape[1],
                                256)) {}

  void run(const Frame& frame) const override {
    if (output_.in(frame) != data_.in(frame)) {
      frame.for_each(copies_.parts, [&](int64_t task, Workspace& /*workspace*/) {
        const int64_t start = copies_.start(task);
        copy_block(Matrix{data_.in(frame), dtype_, 0, data_step_}.from(0, start),
                   output_.in(frame) + start * size_of(dtype_), 0, 1, copies_.length(task));
      });
    }
    frame.for_each(columns_.parts, [&](int64_t task, Workspace& /*workspace*/) {
      with_type(dtype_,
                [&]<class T> { update<T>(frame, columns_.start(task), columns_.length(task)); });
    });
  }

 private:
  static constexpr int64_t kElementsPerCopy = 64 << 10;

  /// Calls `visit(update, row of the result)` in order, for the part that starts at `column`.
  template <class T, class Visit>
  [[gnu::flatten]] void for_each_update(const Frame& frame, int64_t column, Visit visit) const {
    const int64_t stride = columns_.size;
    const T* from = updates_.in<T>(frame) + column;
    T* const results = output_.in<T>(frame) + column;
    for (const int64_t row : std::span(rows_.in<int64_t>(frame), update_count_)) {
      visit(from, results + row * stride);
      from += stride;
    }
  }

  template <class T>
  void update(const Frame& frame, int64_t column, int64_t columns) const {
    constexpr int64_t kFewestColumnsForVectors = 8;
    const auto each = [&](auto visit) { for_each_update<T>(frame, column, visit); };
    if (!combine_ && columns == 1) return each([](const T* from, T* to) { *to = *from; });
    if (!combine_) return each([=](const T* from, T* to) { std::copy_n(from, columns, to); });
    const ir::MapOp op = as_map(*combine_);
    if (!kIsHalf<T> && columns >= kFewestColumnsForVectors) {
      return each([=, function = map_function(op, dtype_)](const T* from, T* to) {
        function(std::array<const void*, 2>{to, from}.data(), to, columns);
      });
    }
    each([=](const T* from, T* to) {
      using Wide = Computed<T>;
      for (int64_t c = 0; c < columns; ++c) {
        const auto a = convert<Wide>(to[c]), b = convert<Wide>(from[c]);
        to[c] = convert<T>(op == ir::MapOp::add ? ir::map_scalar(ir::MapOp::add, a, b)
                                                : ir::map_scalar(op, a, b));
      }
    });
  }

  std::optional<ir::ReduceOp> combine_;
  DType dtype_;
  BufferAddress data_;
  BufferAddress rows_;
  BufferAddress updates_;
  BufferAddress output_;
  int64_t update_count_;
  int64_t data_step_;  ///< 0 if the data is one element, repeated.
  Split copies_;
  Split columns_;
};

class AppendKernel final : public Kernel {
 public:
  explicit AppendKernel(const Setup& setup) : setup_(setup), shape_(setup.planned.core_shape) {}

  void run(const Frame& frame) const override {
    const bool is_in_place = setup_.output().in(frame) == setup_.address(0).in(frame) &&
                             setup_.layout(0).shape == shape_;
    const int64_t rows = is_in_place ? setup_.layout(1).shape[2] : shape_[2];
    const Split heads = split_rows(shape_[0] * shape_[1], std::max<int64_t>(rows * shape_[3], 1));
    frame.for_each(heads.parts, [&](int64_t task, Workspace& /*workspace*/) {
      for (int64_t head = heads.start(task); head < heads.start(task + 1); ++head)
        append(frame, head, is_in_place);
    });
  }

 private:
  void append(const Frame& frame, int64_t head, bool is_in_place) const {
    const DType dtype = setup_.step.core.dtype();
    const int64_t batch = head / shape_[1];
    const int64_t width = shape_[3];
    const int64_t row_bytes = width * static_cast<int64_t>(size_of(dtype));
    std::byte* const rows = setup_.output().in(frame) + head * shape_[2] * row_bytes;
    const auto copy = [&](int k, int64_t first_row, int64_t count) {
      const std::vector<int64_t>& strides = setup_.layout(k).strides;
      if (count == 0) return;
      copy_block(as_matrix(setup_.address(k).in(frame), dtype, strides[2])
                     .shifted(batch * strides[0] + head % shape_[1] * strides[1]),
                 rows + first_row * row_bytes, width, count, width);
    };
    const int64_t start = setup_.address(2).in<const int64_t>(frame)[batch];
    const int64_t end = start + setup_.layout(1).shape[2];
    copy(1, start, end - start);
    if (is_in_place) return;
    copy(0, 0, start);
    std::memset(rows + end * row_bytes, 0, (shape_[2] - end) * row_bytes);
  }

  Setup setup_;
  const std::vector<int64_t>& shape_;
};

}  // namespace

std::unique_ptr<Kernel> make_scatter(const Setup& setup) {
  return std::make_unique<ScatterKernel>(setup);
}

std::unique_ptr<Kernel> make_append(const Setup& setup) {
  return std::make_unique<AppendKernel>(setup);
}

}  // namespace headrace::cpu
