#include "cpu/formula/evaluator.h"
#include "cpu/kernel.h"

namespace headrace::cpu {
namespace {

class Elementwise final : public Kernel {
 public:
  explicit Elementwise(const Setup& setup)
      : formula_(setup, setup.step.epilogue, setup.planned.epilogue_shape),
        output_(setup.output()),
        dtype_(setup.step.output_dtype()) {
    const int64_t widest = formula_.transposes() ? 256 : kElementsPerTask;
    tiling_.columns = Split::at_most(widest, formula_.columns(), 64);
    tiling_.rows = split_rows(formula_.rows(), std::min(widest, formula_.columns()));
  }

  void run(const Frame& frame) const override {
    frame.for_each(tiling_.count(), [&](int64_t task, Workspace& workspace) {
      const Block block = tiling_[task];
      const int64_t corner = block.row * formula_.columns() + block.column;
      formula_.run(frame, workspace, block, kNoMatrix,
                   {output_.in(frame) + corner * size_of(dtype_), formula_.columns(), dtype_});
    });
  }

 private:
  Evaluator formula_;
  Address output_;
  DType dtype_;
  Tiling tiling_;
};

}  // namespace

std::unique_ptr<Kernel> make_elementwise(const Setup& setup) {
  return std::make_unique<Elementwise>(setup);
}

}  // namespace headrace::cpu
