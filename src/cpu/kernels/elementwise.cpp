#include <algorithm>
#include <vector>

#include "cpu/formula/output_rows.h"
#include "cpu/kernel.h"

namespace headrace::cpu {
namespace {

/// A step's sizes, in an order of the rows that suits the evaluator. That works on part of one band
/// at a time, so a small band, such as RoPE's pair of halves, changes places with a longer axis.
struct RowOrder {
  std::vector<int64_t> shape;
  std::vector<ir::ConcreteLayout> operands;
  ir::ConcreteLayout output;

  explicit RowOrder(const plan::PlannedStep& planned)
      : shape(planned.epilogue_shape), operands(planned.operands), output(planned.outputs.front()) {
    constexpr int64_t kSmallestBand = 256, kLeastGain = 4;
    if (shape.size() < 3) return;
    const size_t band = shape.size() - 2;
    if (shape[band] * shape.back() >= kSmallestBand) return;
    size_t longer = band - 1;
    while (longer > 0 && shape[longer] < kLeastGain * shape[band]) --longer;
    if (shape[longer] < kLeastGain * shape[band]) return;
    const auto reorder = [&](std::vector<int64_t>& axes) {
      std::rotate(&axes[longer], &axes[longer + 1], &axes[band + 1]);
    };
    reorder(shape);
    reorder(output.shape);
    reorder(output.strides);
    for (ir::ConcreteLayout& operand : operands) {
      reorder(operand.shape);
      reorder(operand.strides);
    }
  }
};

class ElementwiseKernel final : public Kernel {
 public:
  explicit ElementwiseKernel(const Setup& setup)
      : order_(setup.planned),
        formula_(setup, setup.step.epilogue, order_.shape, order_.operands),
        output_(setup, order_.output) {
    // A transposing block is high enough to read whole cache lines, or has all of a band's rows.
    constexpr int64_t kTransposedRows = 64, kColumnAlignment = 64;
    const int64_t height =
        formula_.transposes() ? std::clamp<int64_t>(formula_.band_rows(), 1, kTransposedRows) : 1;
    // A large step has larger tasks, since each starts its streams from memory anew.
    constexpr int64_t kEnoughTasks = 256, kLargestTask = 8 * kElementsPerTask;
    const int64_t share = formula_.rows() * formula_.columns() / kEnoughTasks;
    const int64_t elements = formula_.transposes()
                                 ? kElementsPerTask
                                 : std::clamp(share, kElementsPerTask, kLargestTask);
    const int64_t width = std::clamp<int64_t>(formula_.columns(), 1, elements / height);
    tiling_ = {Split::at_most(elements / width, formula_.rows(), height),
               Split::at_most(elements / height, formula_.columns(), kColumnAlignment)};
  }

  void run(const Frame& frame) const override {
    frame.for_each(tiling_.count(), [&](int64_t task, Workspace& workspace) {
      output_.write(formula_, frame, workspace, tiling_[task], kNoMatrix);
    });
  }

 private:
  RowOrder order_;
  FormulaEvaluator formula_;
  OutputRows output_;
  TaskGrid tiling_;
};

}  // namespace

std::unique_ptr<Kernel> make_elementwise(const Setup& setup) {
  return std::make_unique<ElementwiseKernel>(setup);
}

}  // namespace headrace::cpu
