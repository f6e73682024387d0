#include <algorithm>

#include "cpu/formula/epilogue.h"
#include "cpu/kernels/blended.h"
#include "cpu/kernels/lines.h"
#include "cpu/simd/array_routines.h"

namespace headrace::cpu {
namespace {

/// Each result is a weighted sum of runs of the inner axes. Where those are short, a strip of outer
/// positions is transposed to lie beside them.
class ResampleKernel final : public Kernel {
 public:
  explicit ResampleKernel(const Setup& setup)
      : source_(setup),
        positions_(setup.address(1)),
        weights_(setup.address(2)),
        epilogue_(setup, Epilogue::Mode::plain),
        lines_(setup.layout(0).shape, setup.step.core.as<ir::Resample>()->axis),
        outputs_(setup.layout(1).shape[0]),
        taps_(setup.layout(1).shape[1]),
        columns_(setup.planned.core_shape.back()),
        is_last_axis_(setup.step.core.as<ir::Resample>()->axis == setup.step.core.rank() - 1) {
    const int64_t line = lines_.length * lines_.inner;
    const bool reads_most = outputs_ * taps_ * kSparsestTransposed >= lines_.length;
    transposes_ = lines_.inner < simd::routines().lanes && lines_.outer >= kFewestInStrip &&
                  reads_most && std::max(line, outputs_ * lines_.inner) <= kLongestTransposed;
    const int64_t work = lines_.inner * std::max<int64_t>(taps_ / 2, 1);
    tasks_.rows = transposes_ ? Split{lines_.outer, kStrip, ceil_div(lines_.outer, kStrip)}
                              : split_rows(lines_.outer, outputs_ * work);
    tasks_.columns = transposes_ ? Split{outputs_} : split_rows(outputs_, work);
  }

  void run(const Frame& frame) const override {
    const Table table = list_taps(frame);
    const Matrix x =
        as_matrix(source_.prepare(frame), source_.dtype(), lines_.length * lines_.inner);
    frame.for_each(tasks_.count(), [&](int64_t task, Workspace& workspace) {
      // Several outer positions are whole ones, so the results are adjacent.
      const MatrixBlock part = tasks_[task];
      const int64_t run = part.columns * lines_.inner, inner_rows = lines_.inner / columns_;
      const MatrixBlock block =
          is_last_axis_ ? part
                        : MatrixBlock{(part.row * outputs_ + part.column) * inner_rows,
                                      part.rows * part.columns * inner_rows, 0, columns_};
      Rows<float> y = epilogue_.place(frame, workspace, block);
      if (y.stride != block.columns) y = {workspace.sums.get(part.rows * run), block.columns};
      const auto starts = table.starts.subspan(part.column, part.columns + 1);
      if (transposes_) {
        blend_strip(x.from(part.row, 0), part.rows, {table.taps, starts}, y.data, workspace);
      } else {
        for (int64_t r = 0; r < part.rows; ++r) {
          simd::array_routines().blend({x.from(part.row + r, 0).data,
                                        x.dtype,
                                        table.taps,
                                        starts,
                                        lines_.inner,
                                        {y.data + r * run, lines_.inner}});
        }
      }
      epilogue_.complete(frame, workspace, block, y);
    });
  }

 private:
  static constexpr int64_t kStrip = 32;
  static constexpr int64_t kFewestInStrip = 4;
  static constexpr int64_t kLongestTransposed = 1 << 15;
  static constexpr int64_t kSparsestTransposed = 16;

  struct Table {
    const simd::Tap* taps;
    std::span<const int64_t> starts;
  };

  Table list_taps(const Frame& frame) const {
    const auto* positions = positions_.in<int64_t>(frame);
    const auto* weights = weights_.in<float>(frame);
    const int64_t stride = lines_.inner * (transposes_ ? kStrip : 1);
    auto* taps = frame.shared.right.get<simd::Tap>(outputs_ * taps_);
    const std::span starts(frame.shared.partial.get<int64_t>(outputs_ + 1), outputs_ + 1);
    int64_t count = starts[0] = 0;
    for (int64_t o = 0; o < outputs_; starts[++o] = count) {
      for (int64_t i = o * taps_; i < (o + 1) * taps_; ++i) {
        if (weights[i] != 0) taps[count++] = {positions[i] * stride, weights[i]};
      }
    }
    return {taps, starts};
  }

  void blend_strip(const Matrix& x, int64_t rows, const Table& table, float* y,
                   Workspace& workspace) const {
    const int64_t line = lines_.length * lines_.inner, results = outputs_ * lines_.inner;
    float* strip = workspace.left.get(line * kStrip);
    if (rows < kStrip) std::fill_n(strip, line * kStrip, 0);
    copy_block(x.transposed(), strip, kStrip, line, rows);
    float* blended = workspace.right.get(results * kStrip);
    const int64_t width = lines_.inner * kStrip;
    simd::array_routines().blend(
        {strip, x.dtype, table.taps, table.starts, width, {blended, width}});
    copy_block(as_matrix(blended, DType::f32, kStrip).transposed(), y, results, rows, results);
  }

  BlendedOperand source_;
  BufferAddress positions_;
  BufferAddress weights_;
  Epilogue epilogue_;
  Lines lines_;
  int64_t outputs_;
  int64_t taps_;
  int64_t columns_;
  bool is_last_axis_;
  bool transposes_ = false;
  TaskGrid tasks_;
};

}  // namespace

std::unique_ptr<Kernel> make_resample(const Setup& setup) {
  return std::make_unique<ResampleKernel>(setup);
}

}  // namespace headrace::cpu
