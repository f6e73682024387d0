#pragma once

#include "base/dtype.h"
#include "cpu/blocks.h"
#include "cpu/formula/map_functions.h"
#include "cpu/kernel.h"

namespace headrace::cpu {

/// Operand 0 of a step, in a type that `simd::Blend` reads.
class BlendedOperand {
 public:
  explicit BlendedOperand(const Setup& setup)
      : address_(setup.address(0)), stored_(setup.step.operands[0].dtype()) {
    const ir::ConcreteLayout& layout = setup.layout(0);
    if (count_elements(layout.shape) == 0) return;
    count_ = 1;
    for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
      const int64_t reach = (layout.shape[axis] - 1) * layout.strides[axis];
      lowest_ += std::min<int64_t>(reach, 0);
      count_ += std::abs(reach);
    }
  }

  DType dtype() const { return stored_ == DType::u8 ? stored_ : DType::f32; }

  /// Where its first element is. If it must be converted, that is done now, in parallel.
  const void* prepare(const Frame& frame) const {
    if (stored_ == dtype()) return address_.in(frame);
    float* wide = frame.shared.left.get(count_);
    const Split tasks = Split::at_most(kElementsPerTask, count_);
    frame.for_each(tasks.parts, [&](int64_t task, Workspace& /*workspace*/) {
      const int64_t first = tasks.start(task);
      const void* source = as_matrix(address_.in(frame), stored_, 0).shifted(lowest_ + first).data;
      if (is_half(stored_))
        return simd::routines().widen(stored_, source, wide + first, tasks.length(task));
      cast_function(stored_, DType::f32)(&source, wide + first, tasks.length(task));
    });
    return wide - lowest_;
  }

 private:
  BufferAddress address_;
  DType stored_;
  // The stretch of memory that holds its elements.
  int64_t lowest_ = 0;
  int64_t count_ = 0;
};

}  // namespace headrace::cpu
