#include "cpu/formula/output_rows.h"
#include "cpu/kernel.h"

namespace headrace::cpu {
namespace {

class ElementwiseKernel final : public Kernel {
 public:
  explicit ElementwiseKernel(const Setup& setup)
      : formula_(setup, setup.step.epilogue, setup.planned.epilogue_shape), output_(setup) {
    const int64_t widest = formula_.transposes() ? 256 : kElementsPerTask;
    tiling_.columns = Split::at_most(widest, formula_.columns(), 64);
    tiling_.rows = split_rows(formula_.rows(), std::min(widest, formula_.columns()));
  }

  void run(const Frame& frame) const override {
    frame.for_each(tiling_.count(), [&](int64_t task, Workspace& workspace) {
      output_.write(formula_, frame, workspace, tiling_[task], kNoMatrix);
    });
  }

 private:
  FormulaEvaluator formula_;
  OutputRows output_;
  TaskGrid tiling_;
};

}  // namespace

std::unique_ptr<Kernel> make_elementwise(const Setup& setup) {
  return std::make_unique<ElementwiseKernel>(setup);
}

}  // namespace headrace::cpu
