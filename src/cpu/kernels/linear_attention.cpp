#include <algorithm>

#include "cpu/blocks.h"
#include "cpu/kernel.h"
#include "cpu/simd/array_routines.h"

namespace headrace::cpu {
namespace {

/// A task takes some columns of a head, and keeps their state where the result has the final one.
class LinearAttentionKernel final : public Kernel {
 public:
  explicit LinearAttentionKernel(const Setup& setup)
      : setup_(setup),
        tokens_(setup.layout(0).shape[2]),
        group_(setup.layout(0).shape[3]),
        key_size_(setup.layout(0).shape[4]),
        columns_(Split::at_most(kColumnsInTask, setup.planned.core_shape[3], kColumnsInTask)) {}

  void run(const Frame& frame) const override {
    const std::vector<int64_t>& shape = setup_.planned.core_shape;
    frame.for_each(shape[0] * shape[1] * columns_.parts, [&](int64_t task, Workspace&) {
      run_columns(frame, task / columns_.parts, task % columns_.parts);
    });
  }

 private:
  static constexpr int64_t kColumnsInTask = 64;

  void run_columns(const Frame& frame, int64_t head, int64_t part) const {
    const auto operand = [&](int k) { return setup_.address(k).in<const float>(frame); };
    const int64_t width = columns_.size, token = head * tokens_, first = columns_.start(part);
    float* results = setup_.output().in<float>(frame) + head * setup_.planned.core_shape[2] * width;
    float* state = results + tokens_ * group_ * width;
    copy_block(as_matrix(operand(4), DType::f32, width).from(head * key_size_, first),
               state + first, width, key_size_, columns_.length(part));
    simd::array_routines().recur_linearly(
        {.tokens = tokens_,
         .group = group_,
         .key_size = key_size_,
         .width = width,
         .queries = operand(0) + token * group_ * key_size_,
         .keys = operand(1) + token * key_size_,
         .decays = operand(2) + token * key_size_,
         .values = operand(3) + token * width,
         .rates = setup_.step.operands.size() > 5 ? operand(5) + token : nullptr,
         .results = results,
         .state = state,
         .keeps_states = setup_.step.core.as<ir::LinearAttention>()->keeps_states},
        first, columns_.start(part + 1));
  }

  Setup setup_;
  int64_t tokens_;
  int64_t group_;
  int64_t key_size_;
  Split columns_;
};

}  // namespace

std::unique_ptr<Kernel> make_linear_attention(const Setup& setup) {
  return std::make_unique<LinearAttentionKernel>(setup);
}

}  // namespace headrace::cpu
