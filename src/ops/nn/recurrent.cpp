// RNN, GRU and LSTM. The input's share of the gates is one matmul over all steps.
#include <algorithm>
#include <array>
#include <cctype>
#include <string>

#include "ir/simplify.h"
#include "ops/families.h"
#include "ops/quantization/quantization.h"

namespace headrace::ops {
namespace {

using Cell = ir::Recurrent::Cell;
using Kind = ir::Activation::Kind;

struct NamedActivation {
  std::string_view name;
  ir::Activation defaults;
  int parameters = 0;  ///< How many of alpha and beta it takes.
};

constexpr auto kActivations = std::to_array<NamedActivation>({
    {"affine", {Kind::affine, 1, 0}, 2},
    {"elu", {Kind::elu, 1}, 1},
    {"hardsigmoid", {Kind::hard_sigmoid, 0.2F, 0.5F}, 2},
    {"leakyrelu", {Kind::leaky_relu, 0.01F}, 1},
    {"relu", {Kind::relu}},
    {"scaledtanh", {Kind::scaled_tanh, 1, 1}, 2},
    {"sigmoid", {Kind::sigmoid}},
    {"softplus", {Kind::softplus}},
    {"softsign", {Kind::softsign}},
    {"tanh", {Kind::tanh}},
    {"thresholdedrelu", {Kind::thresholded_relu, 1}, 1},
});

const NamedActivation& find_activation(const std::string& name) {
  const auto found = std::ranges::find_if(kActivations, [&](const NamedActivation& known) {
    return std::ranges::equal(known.name, name, {}, {},
                              [](unsigned char c) { return std::tolower(c); });
  });
  if (found == kActivations.end()) fail(ErrorKind::invalid_model, "'{}' is no activation", name);
  return *found;
}

/// The cell of each direction. Alphas and betas go in turn to the activations that take them.
std::vector<ir::Recurrent> read_cells(const Node& node, Cell kind) {
  const std::string_view direction =
      node.choice_attr("direction", {"forward", "reverse", "bidirectional"});
  ir::Recurrent cell{kind,
                     {{{kind == Cell::plain ? Kind::tanh : Kind::sigmoid}, {}, {}}},
                     static_cast<float>(node.float_attr("clip", kInfinity)),
                     direction == "reverse"};
  if (!(cell.clip > 0))
    fail(ErrorKind::invalid_model, "clip is {}, but must be positive", cell.clip);
  std::vector cells(direction == "bidirectional" ? 2 : 1, cell);
  const auto names = node.list_attr<std::string>("activations");
  const size_t each = std::max(cell.gates() - 1, 1);
  if (names.empty()) return cells;
  // RNN's default list has two entries, whatever the direction.
  if (names.size() != each * cells.size() && (kind != Cell::plain || names.size() != 2)) {
    fail(ErrorKind::invalid_model, "{} activations are listed, but {} are needed", names.size(),
         each * cells.size());
  }
  const auto alphas = node.list_attr<float>("activation_alpha");
  const auto betas = node.list_attr<float>("activation_beta");
  for (size_t i = 0, alpha = 0, beta = 0; i < each * cells.size(); ++i) {
    const NamedActivation& named = find_activation(names[i]);
    ir::Activation& activation = cells[i / each].activations.at(i % each) = named.defaults;
    if (named.parameters > 0 && alpha < alphas.size()) activation.alpha = alphas[alpha++];
    if (named.parameters > 1 && beta < betas.size()) activation.beta = betas[beta++];
  }
  return cells;
}

/// `lengths` as int64, raising an error while running if one is not from 0 to `steps`.
Value checked_lengths(const Value& lengths, const Dim& steps) {
  const Value given = cast(lengths, DType::i64);
  return take(ir::iota(steps + 1), select(given < 0, given - ir::size_scalar(steps + 1), given), 0);
}

class Network {
 public:
  Network(const Node& node, Cell kind, Value input_weights, const Value& state_weights)
      : node_(node),
        cells_(read_cells(node, kind)),
        batch_first_(node.flag_attr("layout")),
        x_(node.input(0)),
        input_weights_(std::move(input_weights)) {
    require_rank(x_, "X", 3, 3);
    require_rank(state_weights, "R", 3, 3);
    if (!is_float(x_.dtype())) fail(ErrorKind::invalid_model, "X is {}, not a float", x_.dtype());
    if (batch_first_) x_ = move_axis(x_, 0, 1);
    size_ = node.count_attr("hidden_size", state_weights.dim(2).specialize());
    width_ = cell().gates() * size_;
    input_weights_ = checked(input_weights_, "W", {directions(), width_, x_.dim(2)});
    state_weights_ = checked(state_weights, "R", {directions(), width_, size_});
  }

  Values outputs() const {
    const Dim &steps = x_.dim(0), &batch = x_.dim(1);
    Value lengths = node_.optional_input(4);
    if (lengths) {
      require_shape(lengths, "sequence_lens", {batch});
      lengths = checked_lengths(lengths, steps);
    }
    const Value all = run(lengths);
    const Value y = slice(all, 0, 0, steps);
    Values results{batch_first_ ? move_axis(y, 2, 0) : y};
    for (int i = 0; i < cell().states(); ++i) {
      Value state = squeeze(slice(all, 0, steps + i, 1), 0);
      // As in ONNX Runtime, an empty sequence ends in zeros.
      if (lengths) state = select(unsqueeze(lengths, 1) > 0, state, like(state, 0));
      results.push_back(batch_first_ ? move_axis(state, 1, 0) : state);
    }
    return results;
  }

 private:
  const ir::Recurrent& cell() const { return cells_.front(); }
  int64_t directions() const { return std::ssize(cells_); }

  /// An operand that must have the input's type and `shape`. One that is left out is zeros.
  Value checked(const Value& given, std::string_view name, const Shape& shape) const {
    if (!given) return filled(shape, 0, x_.dtype());
    require_shape(given, name, shape);
    if (given.dtype() != x_.dtype()) {
      fail(ErrorKind::invalid_model, "{} is {}, but X is {}", name, given.dtype(), x_.dtype());
    }
    return reshape(given, shape);
  }

  Value initial_state(size_t index, std::string_view name) const {
    Shape shape{directions(), x_.dim(1), size_};
    if (batch_first_) std::swap(shape[0], shape[1]);
    const Value state = checked(node_.optional_input(index), name, shape);
    return unsqueeze(batch_first_ ? move_axis(state, 0, 1) : state, 0);
  }

  /// The primitive's first four operands.
  Values operands() const {
    const Value biases = checked(node_.optional_input(3), "B", {directions(), 2 * width_});
    Value state_bias = slice(biases, 1, width_, width_), vectors;
    Value state = initial_state(5, "initial_h");
    if (cell().is_lstm()) {
      vectors = checked(node_.optional_input(7), "P", {directions(), 3 * size_});
      state = ir::concat({state, initial_state(6, "initial_c")}, 0);
    } else {
      vectors = slice(state_bias, 1, width_ - size_, size_);
      state_bias = pad(slice(state_bias, 1, 0, width_ - size_), 1, 0, size_, like(x_, 0));
    }
    const Value gates = matmul(x_, transposed(merge_axes(input_weights_, 0, 2))) +
                        flattened(slice(biases, 1, 0, width_) + state_bias);
    return {split_axis(gates, 2, {directions(), width_}), state_weights_,
            split_axis(vectors, 1, {cell().is_lstm() ? 3 : 1, size_}), state};
  }

  Value run(const Value& lengths) const {
    const auto apply = [&](const ir::Recurrent& cell, Values inputs) {
      const Shape shape{x_.dim(0) + cell.states(), inputs[1].dim(0), x_.dim(1), size_};
      if (lengths) inputs.push_back(lengths);
      return ir::apply(cell, std::move(inputs), x_.dtype(), shape);
    };
    const Values both = operands();
    if (key_of(cell().activations) == key_of(cells_.back().activations)) return apply(cell(), both);
    Values each;
    for (int d = 0; d < 2; ++d) {
      ir::Recurrent one = cells_[d];
      one.backward = d == 1;
      each.push_back(apply(one, {slice(both[0], 2, d, 1), slice(both[1], 0, d, 1),
                                 slice(both[2], 0, d, 1), slice(both[3], 1, d, 1)}));
    }
    return ir::concat(each, 1);
  }

  const Node& node_;
  std::vector<ir::Recurrent> cells_;
  bool batch_first_;
  Value x_;
  Value input_weights_;
  Value state_weights_;
  int64_t size_ = 0;
  int64_t width_ = 0;
};

Values lower_rnn(const Node& node) {
  return Network(node, Cell::plain, node.input(1), node.input(2)).outputs();
}

Values lower_gru(const Node& node) {
  const Cell cell = node.flag_attr("linear_before_reset") ? Cell::gru_reset_after : Cell::gru;
  return Network(node, cell, node.input(1), node.input(2)).outputs();
}

Cell lstm_cell(const Node& node) {
  return node.flag_attr("input_forget") ? Cell::lstm_coupled : Cell::lstm;
}

Values lower_lstm(const Node& node) {
  return Network(node, lstm_cell(node), node.input(1), node.input(2)).outputs();
}

// Only the weights lose precision: the input and the state stay floats.
Values lower_quantized_lstm(const Node& node) {
  const auto weights = [&](size_t index, size_t scale) {
    require_rank(node.input(index), "a weight", 3, 3);
    return dequantized(transposed(node.input(index)), with_rank(node.input(scale), 3),
                       with_rank(node.input(scale + 1), 3));
  };
  return Network(node, lstm_cell(node), weights(1, 8), weights(2, 10)).outputs();
}

constexpr auto kOperators = std::to_array<Operator>({
    {"GRU", lower_gru, 6,
     "activation_alpha activation_beta activations clip direction hidden_size layout "
     "linear_before_reset output_sequence"},
    {"LSTM", lower_lstm, 8,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget layout "
     "output_sequence"},
    {"RNN", lower_rnn, 6,
     "activation_alpha activation_beta activations clip direction hidden_size layout "
     "output_sequence"},
    {"com.microsoft.DynamicQuantizeLSTM", lower_quantized_lstm, 12,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget"},
});

}  // namespace

std::span<const Operator> recurrent_operators() { return kOperators; }

}  // namespace headrace::ops
