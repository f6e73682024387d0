// Recurrent cells. A task takes some sequences in one direction through every step.
#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "cpu/formula/map_functions.h"
#include "cpu/matmul/gemm.h"
#include "ir/activation.h"

namespace headrace::cpu {
namespace {

using CellKind = ir::Recurrent::Cell;

/// How many gates multiply the hidden state as it is. A GRU's last may have to wait for the reset.
int64_t leading_gates(const ir::Recurrent& cell) {
  return cell.cell == CellKind::gru ? 2 : cell.gates();
}

int64_t direction_size(const ir::Recurrent& cell, int64_t size) {
  const int64_t leading = leading_gates(cell);
  return packed_size(size, leading * size) + packed_size(size, (cell.gates() - leading) * size);
}

/// For each direction, the panels of the leading gates and then those of the rest.
void pack_directions(const ir::Step& step, const void* weights, float* target) {
  const ir::Recurrent& cell = *step.core.as<ir::Recurrent>();
  const int64_t size = step.core.dim(3).sample();
  const int64_t leading = leading_gates(cell) * size;
  const int64_t width = cell.gates() * size;
  for (int64_t d = 0; d < step.core.dim(1).sample(); ++d, target += direction_size(cell, size)) {
    const Matrix by_column =
        as_matrix(weights, step.core.dtype(), size).from(d * width, 0).transposed();
    pack_panels(by_column, size, leading, target);
    pack_panels(by_column.from(0, leading), size, width - leading,
                target + packed_size(size, leading));
  }
}

int64_t all_directions_size(const ir::Step& step) {
  return step.core.dim(1).sample() *
         direction_size(*step.core.as<ir::Recurrent>(), step.core.dim(3).sample());
}

std::optional<Tensor> packed_weights(const ir::Step& step, plan::WeightStore& store) {
  const ir::Value& weights = step.operands[1].value;
  if (!weights.is_constant()) return std::nullopt;
  const int64_t leading = leading_gates(*step.core.as<ir::Recurrent>());
  return store.get(weights, "panels of " + std::to_string(leading) + " gates",
                   [&](const Tensor& elements) {
                     Tensor packed(DType::f32, {all_directions_size(step)});
                     pack_directions(step, elements.data(), packed.elements<float>().data());
                     return packed;
                   });
}

/// The arithmetic of one step, on vectors of `size` units.
class Gates {
 public:
  Gates(const ir::Recurrent& cell, int64_t size)
      : cell_(cell),
        size_(size),
        sigmoid_(map_function(ir::MapOp::sigmoid, DType::f32)),
        tanh_(map_function(ir::MapOp::tanh, DType::f32)) {}

  /// One sequence's. `x` has the input's share of the gates and `sums` the state's; both are spent.
  struct GateRow {
    float* x;
    float* sums;
    float* hidden;
    float* memory;  ///< An LSTM's cell, or a GRU's state after its reset.
    const float* vectors;
  };

  /// Leaves a GRU's update and reset gates in `x`.
  void reset(const GateRow& row) const {
    const int64_t n = size_;
    for (int64_t j = 0; j < 2 * n; ++j) row.x[j] += row.sums[j];
    clip_and_activate(0, row.x, 2 * n);
    for (int64_t j = 0; j < n; ++j) row.memory[j] = row.x[n + j] * row.hidden[j];
  }

  void advance(const GateRow& row) const {
    const auto [x, sums, hidden, memory, bias] = row;
    const int64_t n = size_;
    if (cell_.is_lstm()) {
      advance_lstm(row);
    } else if (cell_.cell == CellKind::plain) {
      for (int64_t j = 0; j < n; ++j) hidden[j] = x[j] + sums[j] + bias[j];
      clip_and_activate(0, hidden, n);
    } else {
      float *candidate = x + 2 * n, *recalled = sums + 2 * n;
      if (cell_.cell == CellKind::gru) {
        for (int64_t j = 0; j < n; ++j) candidate[j] += recalled[j] + bias[j];
      } else {
        for (int64_t j = 0; j < n; ++j) candidate[j] += x[n + j] * (recalled[j] + bias[j]);
      }
      clip_and_activate(1, candidate, n);
      for (int64_t j = 0; j < n; ++j) hidden[j] = (1 - x[j]) * candidate[j] + x[j] * hidden[j];
    }
  }

 private:
  void advance_lstm(const GateRow& row) const {
    const auto [x, sums, hidden, memory, peepholes] = row;
    const int64_t n = size_;
    const auto gate = [&, x = x, memory = memory, peepholes = peepholes](int64_t g) {
      float* y = x + g * n;
      for (int64_t j = 0; j < n; ++j) y[j] += ir::through_peephole(peepholes[g * n + j], memory[j]);
      clip_and_activate(0, y, n);
      return y;
    };
    for (int64_t j = 0; j < 4 * n; ++j) x[j] += sums[j];
    const float* admit = gate(0);
    const float* candidate = x + 3 * n;
    float* keep = gate(2);
    if (cell_.cell == CellKind::lstm_coupled) {
      for (int64_t j = 0; j < n; ++j) keep[j] = 1 - admit[j];
    }
    clip_and_activate(1, x + 3 * n, n);
    for (int64_t j = 0; j < n; ++j) memory[j] = keep[j] * memory[j] + admit[j] * candidate[j];
    const float* emit = gate(1);
    activate(2, memory, hidden, n);
    for (int64_t j = 0; j < n; ++j) hidden[j] *= emit[j];
  }

  void clip_and_activate(size_t which, float* x, int64_t count) const {
    const float clip = cell_.clip;
    for (int64_t j = 0; std::isfinite(clip) && j < count; ++j) x[j] = std::clamp(x[j], -clip, clip);
    activate(which, x, x, count);
  }

  void activate(size_t which, const float* x, float* y, int64_t count) const {
    const ir::Activation& activation = cell_.activations[which];
    const std::array<const void*, 1> arguments{x};
    if (activation.kind == ir::Activation::Kind::sigmoid) {
      sigmoid_(arguments.data(), y, count);
    } else if (activation.kind == ir::Activation::Kind::tanh) {
      tanh_(arguments.data(), y, count);
    } else {
      for (int64_t j = 0; j < count; ++j) y[j] = ir::activate(activation, x[j]);
    }
  }

  ir::Recurrent cell_;
  int64_t size_;
  MapFunction sigmoid_;
  MapFunction tanh_;
};

class RecurrentKernel final : public Kernel {
 public:
  explicit RecurrentKernel(const Setup& setup)
      : setup_(setup),
        cell_(*setup.step.core.as<ir::Recurrent>()),
        dtype_(setup.step.core.dtype()),
        steps_(setup.layout(0).shape[0]),
        directions_(setup.planned.core_shape[1]),
        batch_(setup.planned.core_shape[2]),
        size_(setup.planned.core_shape[3]),
        width_(cell_.gates() * size_),
        gates_(cell_, size_),
        packed_(packed_weights(setup.step, setup.weights)),
        sequences_(Split::at_most(
            std::min(kMostRows, ceil_div(batch_, ceil_div<int64_t>(setup.threads, directions_))),
            batch_)) {}

  void run(const Frame& frame) const override {
    float* weights = packed_ ? static_cast<float*>(packed_->data())
                             : frame.shared.right.get(all_directions_size(setup_.step));
    if (!packed_) pack_directions(setup_.step, setup_.address(1).in(frame), weights);
    frame.for_each(directions_ * sequences_.parts, [&](int64_t task, Workspace& workspace) {
      const int64_t d = task / sequences_.parts, part = task % sequences_.parts;
      run_task(frame, workspace,
               {d, sequences_.start(part), sequences_.length(part),
                weights + d * direction_size(cell_, size_)});
    });
  }

 private:
  static constexpr int64_t kMostRows = 48;

  struct DirectionTask {
    int64_t direction;
    int64_t first;
    int64_t rows;
    const float* weights;
  };

  /// Widens `count` elements of an operand.
  void read(const Frame& frame, int operand, int64_t offset, float* target, int64_t count) const {
    load_block(as_matrix(setup_.address(operand).in(frame), dtype_, 0).shifted(offset), target, 0,
               1, count);
  }

  /// Where a sequence's vector lies in a slab of the initial state or the result.
  int64_t offset_in(int64_t slab, const DirectionTask& task, int64_t row) const {
    return ((slab * directions_ + task.direction) * batch_ + task.first + row) * size_;
  }

  void write(const Frame& frame, int64_t offset, const float* source) const {
    store_block(as_matrix(source, DType::f32, 0), dtype_,
                setup_.output().in(frame) + offset * size_of(dtype_), 0, 1, size_);
  }

  int64_t length_of(const Frame& frame, int64_t sequence) const {
    return setup_.step.operands.size() > 4 ? setup_.address(4).in<int64_t>(frame)[sequence]
                                           : steps_;
  }

  /// Each step starts with the weights that the last one ended with, which are still in cache.
  void multiply(int64_t step, Rows<float> state, int64_t rows, const float* panels, int64_t columns,
                Rows<float> sums) const {
    constexpr int64_t kWeightsInPart = 1 << 15;
    const int64_t width = simd::routines().panel_width;
    const Split parts = Split::at_most(kWeightsInPart / size_, columns, 2 * width);
    for (int64_t i = 0; i < parts.parts; ++i) {
      const int64_t part = step % 2 == 0 ? i : parts.parts - 1 - i, first = parts.start(part);
      simd::routines().multiply({.rows = rows,
                                 .columns = parts.length(part),
                                 .k_size = size_,
                                 .a = {state.data, state.stride},
                                 .b = {panels + first * size_, width, width * size_},
                                 .c = sums.from(0, first)});
    }
  }

  void run_task(const Frame& frame, Workspace& workspace, const DirectionTask& task) const {
    const int64_t rows = task.rows;
    const int64_t leading = leading_gates(cell_) * size_;
    const int64_t vector_count = setup_.layout(2).shape[1] * size_;
    const int64_t stride = 2 * (width_ + size_);
    float* vectors = workspace.partial.get(vector_count + size_);
    float* zeros = vectors + vector_count;
    std::fill_n(zeros, size_, 0.0F);
    read(frame, 2, task.direction * vector_count, vectors, vector_count);
    const Rows<float> x{workspace.sums.get(rows * stride), stride};
    const Rows<float> sums = x.from(0, width_), hidden = sums.from(0, width_);
    const Rows<float> memory = hidden.from(0, size_);
    for (int64_t r = 0; r < rows; ++r) {
      read(frame, 3, offset_in(0, task, r), hidden[r], size_);
      read(frame, 3, offset_in(cell_.states() - 1, task, r), memory[r], size_);
    }
    for (int64_t step = 0; step < steps_; ++step) {
      const auto each_running = [&](const auto& visit) {
        for (int64_t r = 0; r < rows; ++r) {
          const int64_t length = length_of(frame, task.first + r);
          if (step >= length) continue;
          visit(r, cell_.backward || task.direction > 0 ? length - 1 - step : step,
                Gates::GateRow{x[r], sums[r], hidden[r], memory[r], vectors});
        }
      };
      multiply(step, hidden, rows, task.weights, leading, sums);
      each_running([&](int64_t r, int64_t t, const Gates::GateRow& row) {
        read(frame, 0, ((t * batch_ + task.first + r) * directions_ + task.direction) * width_,
             row.x, width_);
        if (cell_.gates() == 3) gates_.reset(row);
      });
      if (leading < width_) {
        multiply(step, memory, rows, task.weights + packed_size(size_, leading), size_,
                 sums.from(0, leading));
      }
      each_running([&](int64_t r, int64_t t, const Gates::GateRow& row) {
        gates_.advance(row);
        write(frame, offset_in(t, task, r), row.hidden);
      });
    }
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t t = length_of(frame, task.first + r); t < steps_; ++t) {
        write(frame, offset_in(t, task, r), zeros);
      }
      write(frame, offset_in(steps_, task, r), hidden[r]);
      if (cell_.is_lstm()) write(frame, offset_in(steps_ + 1, task, r), memory[r]);
    }
  }

  Setup setup_;
  ir::Recurrent cell_;
  DType dtype_;
  int64_t steps_;
  int64_t directions_;
  int64_t batch_;
  int64_t size_;
  int64_t width_;
  Gates gates_;
  std::optional<Tensor> packed_;
  Split sequences_;
};

}  // namespace

std::unique_ptr<Kernel> make_recurrent(const Setup& setup) {
  return std::make_unique<RecurrentKernel>(setup);
}

bool pack_recurrent_weights(const ir::Step& step, plan::WeightStore& weights) {
  return packed_weights(step, weights).has_value();
}

}  // namespace headrace::cpu
