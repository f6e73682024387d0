#include <algorithm>

#include "cpu/kernel.h"

namespace headrace::cpu {
namespace {

/// A task takes a head, and keeps its state where the result has the final one.
class LinearAttentionKernel final : public Kernel {
 public:
  explicit LinearAttentionKernel(const Setup& setup)
      : setup_(setup),
        tokens_(setup.layout(0).shape[2]),
        group_(setup.layout(0).shape[3]),
        key_size_(setup.layout(0).shape[4]),
        width_(setup.planned.core_shape[3]) {}

  void run(const Frame& frame) const override {
    const std::vector<int64_t>& shape = setup_.planned.core_shape;
    frame.for_each(shape[0] * shape[1], [&](int64_t head, Workspace& workspace) {
      run_head(frame, head, setup_.output().in<float>(frame) + head * shape[2] * width_,
               workspace.partial.get(width_));
    });
  }

 private:
  /// `y = vector^T state`.
  void read_state(const float* state, const float* vector, float* y) const {
    const int64_t width = width_;
    std::fill_n(y, width, 0.0F);
    for (int64_t i = 0; i < key_size_; ++i) {
      const float factor = vector[i];
      for (int64_t c = 0; c < width; ++c) y[c] += factor * state[i * width + c];
    }
  }

  void run_head(const Frame& frame, int64_t head, float* output, float* update) const {
    const auto operand = [&](int k) { return setup_.address(k).in<const float>(frame); };
    const int64_t width = width_;
    const int64_t state_size = key_size_ * width;
    float* state = output + tokens_ * group_ * width;
    std::copy_n(operand(4) + head * state_size, state_size, state);
    for (int64_t t = 0, token = head * tokens_; t < tokens_; ++t, ++token) {
      const float* key = operand(1) + token * key_size_;
      const float* value = operand(3) + token * width;
      for (int64_t i = 0; i < key_size_; ++i) {
        const float decay = operand(2)[token * key_size_ + i];
        for (int64_t c = 0; c < width; ++c) state[i * width + c] *= decay;
      }
      if (setup_.step.operands.size() > 5) {
        const float rate = operand(5)[token];
        read_state(state, key, update);
        for (int64_t c = 0; c < width; ++c) update[c] = rate * (value[c] - update[c]);
        value = update;
      }
      for (int64_t i = 0; i < key_size_; ++i) {
        const float factor = key[i];
        for (int64_t c = 0; c < width; ++c) state[i * width + c] += factor * value[c];
      }
      for (int64_t g = 0; g < group_; ++g) {
        read_state(state, operand(0) + (token * group_ + g) * key_size_,
                   output + (t * group_ + g) * width);
      }
      if (setup_.step.core.as<ir::LinearAttention>()->keeps_states) {
        std::copy_n(state, state_size, state + (1 + t) * state_size);
      }
    }
  }

  Setup setup_;
  int64_t tokens_;
  int64_t group_;
  int64_t key_size_;
  int64_t width_;
};

}  // namespace

std::unique_ptr<Kernel> make_linear_attention(const Setup& setup) {
  return std::make_unique<LinearAttentionKernel>(setup);
}

}  // namespace headrace::cpu
