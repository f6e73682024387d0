#include "ir/reference_recurrent.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "ir/activation.h"

namespace headrace::ir {
namespace {

using Doubles = std::vector<double>;

/// One sequence in one direction.
struct CellState {
  const Recurrent& recurrent;
  const double* weights;
  const double* vectors;
  Doubles hidden;
  Doubles memory;

  size_t size() const { return hidden.size(); }

  double recurrent_sum(size_t gate, size_t unit, const Doubles& state) const {
    return std::inner_product(state.begin(), state.end(), weights + (gate * size() + unit) * size(),
                              0.0);
  }

  double activated(size_t which, double x) const {
    return activate(recurrent.activations[which],
                    std::clamp<double>(x, -recurrent.clip, recurrent.clip));
  }

  void step(const double* x) {
    const Doubles before = hidden;
    const auto gate = [&](size_t g, size_t j) {
      return x[g * size() + j] + recurrent_sum(g, j, before);
    };
    Doubles reset(size()), reset_state(size());
    for (size_t j = 0; recurrent.gates() == 3 && j < size(); ++j) {
      reset[j] = activated(0, gate(1, j));
      reset_state[j] = reset[j] * before[j];
    }
    for (size_t j = 0; j < size(); ++j) {
      if (recurrent.is_lstm()) {
        const auto peeping = [&](size_t g) {
          return activated(0, gate(g, j) + through_peephole(vectors[g * size() + j], memory[j]));
        };
        const double admit = peeping(0);
        const double keep =
            recurrent.cell == Recurrent::Cell::lstm_coupled ? 1 - admit : peeping(2);
        memory[j] = keep * memory[j] + admit * activated(1, gate(3, j));
        hidden[j] = peeping(1) * activate(recurrent.activations[2], memory[j]);
      } else if (recurrent.cell == Recurrent::Cell::plain) {
        hidden[j] = activated(0, gate(0, j) + vectors[j]);
      } else {
        const double recalled = recurrent.cell == Recurrent::Cell::gru
                                    ? recurrent_sum(2, j, reset_state) + vectors[j]
                                    : reset[j] * (recurrent_sum(2, j, before) + vectors[j]);
        const double keep = activated(0, gate(0, j));
        hidden[j] = (1 - keep) * activated(1, x[2 * size() + j] + recalled) + keep * before[j];
      }
    }
  }
};

const double* reals(const Tensor& tensor) { return tensor.elements<const double>().data(); }

}  // namespace

void run_recurrent(const Recurrent& recurrent, std::span<const Tensor> inputs,
                   const Tensor& result) {
  const int64_t steps = inputs[0].shape()[0], width = inputs[0].shape()[3];
  const int64_t directions = result.shape()[1];
  const int64_t batch = result.shape()[2];
  const int64_t size = result.shape()[3];
  const auto y = result.elements<double>();
  std::ranges::fill(y, 0);
  for (int64_t d = 0; d < directions; ++d) {
    for (int64_t b = 0; b < batch; ++b) {
      const auto at = [&](int64_t slab) { return ((slab * directions + d) * batch + b) * size; };
      const auto initial = [&](int64_t slab) {
        return Doubles(reals(inputs[3]) + at(slab), reals(inputs[3]) + at(slab) + size);
      };
      CellState cell{recurrent, reals(inputs[1]) + d * width * size,
                     reals(inputs[2]) + d * inputs[2].shape()[1] * size, initial(0),
                     initial(recurrent.states() - 1)};
      const int64_t length = inputs.size() > 4 ? inputs[4].elements<const int64_t>()[b] : steps;
      for (int64_t step = 0; step < length; ++step) {
        const int64_t t = recurrent.backward || d > 0 ? length - 1 - step : step;
        cell.step(reals(inputs[0]) + ((t * batch + b) * directions + d) * width);
        std::ranges::copy(cell.hidden, &y[at(t)]);
      }
      std::ranges::copy(cell.hidden, &y[at(steps)]);
      if (recurrent.is_lstm()) std::ranges::copy(cell.memory, &y[at(steps + 1)]);
    }
  }
}

void run_linear_attention(const LinearAttention& attention, std::span<const Tensor> inputs,
                          const Tensor& result) {
  const auto& shape = inputs[0].shape();
  const int64_t tokens = shape[2];
  const int64_t group = shape[3];
  const int64_t key_size = shape[4];
  const int64_t rows = result.shape()[2], width = result.shape()[3];
  for (int64_t head = 0; head < shape[0] * shape[1]; ++head) {
    for (int64_t column = 0; column < width; ++column) {
      double* y = &result.elements<double>()[head * rows * width + column];
      Doubles state(key_size);
      const auto dot = [&](const double* x) {
        return std::inner_product(state.begin(), state.end(), x, 0.0);
      };
      const auto store_state = [&](int64_t slot) {
        for (int64_t i = 0; i < key_size; ++i)
          y[(tokens * group + slot * key_size + i) * width] = state[i];
      };
      for (int64_t i = 0; i < key_size; ++i) {
        state[i] = reals(inputs[4])[(head * key_size + i) * width + column];
      }
      for (int64_t t = 0, token = head * tokens; t < tokens; ++t, ++token) {
        const double* key = reals(inputs[1]) + token * key_size;
        for (int64_t i = 0; i < key_size; ++i) state[i] *= reals(inputs[2])[token * key_size + i];
        double update = reals(inputs[3])[token * width + column];
        if (inputs.size() > 5) update = reals(inputs[5])[token] * (update - dot(key));
        for (int64_t i = 0; i < key_size; ++i) state[i] += key[i] * update;
        for (int64_t g = 0; g < group; ++g) {
          y[(t * group + g) * width] = dot(reals(inputs[0]) + (token * group + g) * key_size);
        }
        if (attention.keeps_states) store_state(1 + t);
      }
      store_state(0);
    }
  }
}

}  // namespace headrace::ir
