#include <vector>

#include "base/strided.h"
#include "cpu/formula/epilogue.h"
#include "ir/reference.h"

namespace headrace::cpu {
namespace {

class ReferenceLoopKernel final : public Kernel {
 public:
  explicit ReferenceLoopKernel(const Setup& setup)
      : setup_(setup), epilogue_(setup, Epilogue::Mode::plain) {}

  void run(const Frame& frame) const override {
    const ir::Value& core = setup_.step.core;
    const plan::PlannedStep& planned = setup_.planned;
    const Tensor result = ir::run_primitive(core.primitive(), dense_operands(frame), core.dtype(),
                                            planned.core_shape, setup_.symbols);
    const MatrixBlock whole{0, count_rows(planned.epilogue_shape), 0,
                            planned.epilogue_shape.back()};
    epilogue_.complete(frame, frame.shared, whole,
                       as_matrix(result.data(), result.dtype(), whole.columns));
  }

 private:
  std::vector<Tensor> dense_operands(const Frame& frame) const {
    std::vector<Tensor> operands;
    for (int k = 0; k < std::ssize(setup_.step.core.inputs()); ++k) {
      const ir::ConcreteLayout& layout = setup_.layout(k);
      const Tensor& copy = operands.emplace_back(setup_.step.operands[k].dtype(), layout.shape);
      copy_strided(layout.shape, size_of(copy.dtype()), setup_.address(k).in(frame), layout.strides,
                   copy.data(), dense_strides(layout.shape));
    }
    return operands;
  }

  Setup setup_;
  Epilogue epilogue_;
};

}  // namespace

std::unique_ptr<Kernel> make_for_rare_type(const Setup& setup) {
  return std::make_unique<ReferenceLoopKernel>(setup);
}

}  // namespace headrace::cpu
