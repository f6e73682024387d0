#include "cpu/formula/output_rows.h"
#include "cpu/kernel.h"

namespace headrace::cpu {
namespace {

class ElementwiseKernel final : public Kernel {
 public:
  explicit ElementwiseKernel(const Setup& setup)
      : formula_(setup, setup.step.epilogue, setup.planned.epilogue_shape), output_(setup) {
    // A transposing block is high enough to read whole cache lines, or has all of a band's rows.
    constexpr int64_t kTransposedRows = 64;
    const int64_t height =
        formula_.transposes() ? std::clamp<int64_t>(formula_.band_rows(), 1, kTransposedRows) : 1;
    const int64_t widest = kElementsPerTask / height;
    tiling_.columns = Split::at_most(widest, formula_.columns(), 64);
    const int64_t width = std::clamp<int64_t>(formula_.columns(), 1, widest);
    tiling_.rows = Split::at_most(kElementsPerTask / width, formula_.rows(), height);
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
