// ArgReduce and Compact, which give the positions of some elements.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "cpu/formula/computed_type.h"
#include "cpu/kernel.h"
#include "cpu/kernels/lines.h"
#include "cpu/simd/array_routines.h"
#include "ir/scalar_ops.h"

namespace headrace::cpu {
namespace {

/// `T` is the type that the elements are computed in.
template <class T>
class ArgReduceKernel final : public Kernel {
 public:
  explicit ArgReduceKernel(const Setup& setup)
      : how_(*setup.step.core.as<ir::ArgReduce>()),
        dtype_(setup.step.operands[0].dtype()),
        input_(setup.address(0)),
        output_(setup.output()),
        lines_(setup.layout(0).shape, how_.axis),
        tasks_(lines_.tasks()),
        fold_(simd::array_routines().find_folds(how_.op, dtype_).along),
        find_across_(simd::array_routines().find_extremes(how_.op, dtype_)) {}

  void run(const Frame& frame) const override {
    frame.for_each(tasks_.count(), [&](int64_t task, Workspace& workspace) {
      const MatrixBlock block = tasks_[task];
      const Matrix x = as_matrix(input_.in(frame), dtype_, lines_.length * lines_.inner);
      const Rows<int64_t> y{output_.in<int64_t>(frame), lines_.inner};
      if (lines_.inner == 1 && lines_.length <= kShortLine)
        return find_across(x.from(block.row, 0).transposed(), block.rows, y[block.row], workspace);
      for (int64_t outer = block.row; outer < block.row + block.rows; ++outer) {
        const Matrix start = x.from(outer, block.column);
        if (lines_.inner == 1) {
          *y[outer] = find_along(computed_run<T>(start, lines_.length, workspace.left));
        } else {
          find_across(as_matrix(start.data, dtype_, lines_.inner), block.columns,
                      y[outer] + block.column, workspace);
        }
      }
    });
  }

 private:
  using Total = simd::Total<T>;

  static constexpr int64_t kShortLine = 64;

  void find_across(const Matrix& x, int64_t columns, int64_t* positions,
                   Workspace& workspace) const {
    Rows<const void> rows{x.data, x.row_stride};
    if (x.column_stride != 1 || is_half(dtype_)) {
      T* copy = workspace.left.get<T>(lines_.length * columns);
      load_block(x, copy, columns, lines_.length, columns);
      rows = {copy, columns};
    }
    find_across_(rows, lines_.length, columns, how_.takes_last, positions);
  }

  // The best of some runs is found by their extremes, then the best of its own shorter runs.
  int64_t find_along(const T* x) const {
    constexpr int64_t kRuns = 16, kShortestRun = 32;
    int64_t first = 0, count = lines_.length;
    constexpr int64_t kLongestSearched = std::is_same_v<T, float> ? 2048 : kShortestRun;
    while (count > kLongestSearched) {
      const int64_t run = round_up(ceil_div(count, kRuns), kShortestRun), whole = count / run;
      std::array<Total, kRuns> extremes;  // NOLINT(*-member-init)
      extremes.fill(ir::reduce_identity<Total>(how_.op));
      fold_({x + first, run}, whole, run, extremes.data());
      if (count > whole * run)
        fold_({x + first + whole * run, 0}, 1, count % run, &extremes[whole]);
      const int64_t best = best_of(extremes.data(), ceil_div(count, run));
      first += best * run;
      count = std::min(run, count - best * run);
    }
    if constexpr (std::is_same_v<T, float>) {
      auto extreme = ir::reduce_identity<Total>(how_.op);
      fold_({x + first, 0}, 1, count, &extreme);
      return first + simd::array_routines().find_float(x + first, count, static_cast<T>(extreme),
                                                       how_.takes_last);
    }
    return first + best_of(x + first, count);
  }

  template <class Number>
  int64_t best_of(const Number* x, int64_t count) const {
    const int64_t step = how_.takes_last ? -1 : 1;
    int64_t at = how_.takes_last ? count - 1 : 0, found = at;
    Number best = x[at];
    for (; count > 0; --count, at += step) {
      if (std::isnan(x[at])) return at;
      const bool beats = how_.op == ir::ReduceOp::minimum ? x[at] < best : x[at] > best;
      found = beats ? at : found;
      best = beats ? x[at] : best;
    }
    return found;
  }

  ir::ArgReduce how_;
  DType dtype_;
  BufferAddress input_;
  BufferAddress output_;
  Lines lines_;
  TaskGrid tasks_;
  decltype(simd::Folds::along) fold_;
  simd::FindExtremes find_across_;
};

/// Each task counts its part of the mask, and then knows where to write.
class CompactKernel final : public Kernel {
 public:
  explicit CompactKernel(const Setup& setup)
      : input_(setup.address(0)),
        output_(setup.output()),
        count_(setup.planned.core_shape.front()),
        tasks_(Split::at_most(8 * kElementsPerTask, setup.layout(0).shape.front(), kWordBytes)) {}

  void run(const Frame& frame) const override {
    const auto* mask = input_.in<const uint8_t>(frame);
    auto* starts = frame.shared.left.get<int64_t>(tasks_.parts + 1);
    starts[0] = 0;
    frame.for_each(tasks_.parts, [&](int64_t task, Workspace& /*workspace*/) {
      uint32_t count = 0;
      for (const uint8_t flag : std::span(mask + tasks_.start(task), tasks_.length(task)))
        count += flag != 0 ? 1 : 0;
      starts[task + 1] = count;
    });
    std::partial_sum(starts, starts + tasks_.parts + 1, starts);
    frame.for_each(tasks_.parts, [&](int64_t task, Workspace& /*workspace*/) {
      auto* positions = output_.in<int64_t>(frame);
      write(mask, tasks_.start(task), tasks_.start(task + 1),
            {positions + std::min(starts[task], count_),
             positions + std::min(starts[task + 1], count_)});
    });
  }

 private:
  static constexpr int64_t kWordBytes = sizeof(uint64_t);

  // A position is always written, and kept if it is true, which needs no branch.
  static void write(const uint8_t* mask, int64_t i, int64_t end, std::span<int64_t> positions) {
    int64_t found = 0;
    for (; i + kWordBytes <= end && found + kWordBytes <= std::ssize(positions); i += kWordBytes) {
      uint64_t word = 0;
      std::memcpy(&word, mask + i, sizeof word);
      if (word == 0) continue;
      for (int64_t at = i; at < i + kWordBytes; ++at) {
        positions[found] = at;
        found += mask[at] != 0 ? 1 : 0;
      }
    }
    for (; i < end && found < std::ssize(positions); ++i) {
      if (mask[i] != 0) positions[found++] = i;
    }
  }

  BufferAddress input_;
  BufferAddress output_;
  int64_t count_;
  Split tasks_;
};

}  // namespace

std::unique_ptr<Kernel> make_arg_reduce(const Setup& setup) {
  return with_computed_type(setup.step.operands[0].dtype(),
                            [&]<class T>() -> std::unique_ptr<Kernel> {
                              return std::make_unique<ArgReduceKernel<T>>(setup);
                            });
}

std::unique_ptr<Kernel> make_compact(const Setup& setup) {
  return std::make_unique<CompactKernel>(setup);
}

}  // namespace headrace::cpu
