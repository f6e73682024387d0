// Operators that run a subgraph, most of them many times. It is compiled as any graph is, and once
// for all iterations whose inputs have the same ranks and pass its guards.
#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <utility>

#include "base/elements.h"
#include "lower/arrays.h"
#include "lower/moves.h"
#include "ops/families.h"
#include "ops/nn/attention.h"

namespace headrace::ops {
namespace {

/// The outputs of a body that is run again and again: its states, and then what is stacked.
class Iterations {
 public:
  /// The body's first `skipped` outputs are the caller's to read.
  Iterations(StepContext& context, std::span<const Tensor> states, size_t skipped, int64_t expected)
      : context_(context),
        states_(states.begin(), states.end()),
        skipped_(skipped),
        expected_(expected) {}

  const Tensors& states() const { return states_; }

  /// Runs the body, and returns the outputs that are skipped.
  Tensors run(const Tensors& inputs) {
    context_.check_cancelled();
    Tensors outputs = context_.run_body(inputs);
    auto output = outputs.begin() + static_cast<ptrdiff_t>(skipped_);
    for (Tensor& state : states_) state = std::move(*output++);
    stacks_.resize(outputs.end() - output, Stack(expected_));
    for (Stack& stack : stacks_) stack.push(*output++, context_);
    outputs.resize(skipped_);
    has_run_ = true;
    return outputs;
  }

  /// `first_inputs()` is what the body would have been given, in case it never ran.
  template <class Inputs>
  Tensors results(const Inputs& first_inputs, bool stacks_any) const {
    Tensors results = states_;
    for (const Stack& stack : stacks_) results.push_back(stack.result());
    if (has_run_ || !stacks_any) return results;
    const std::vector<TensorInfo> outputs = context_.describe_body(first_inputs());
    for (const TensorInfo& output : std::span(outputs).subspan(skipped_ + states_.size())) {
      if (!is_array(output.dtype)) {
        fail(ErrorKind::invalid_model, "the body never ran, and does not declare '{}' as a tensor",
             output.name);
      }
      Integers shape{0};
      for (const Extent& extent : output.shape.value_or(std::vector<Extent>())) {
        shape.push_back(extent.size.value_or(0));
      }
      results.emplace_back(output.dtype, std::move(shape));
    }
    return results;
  }

 private:
  StepContext& context_;
  Tensors states_;
  size_t skipped_;
  int64_t expected_;
  std::vector<Stack> stacks_;
  bool has_run_ = false;
};

void require_arity(const onnx::Graph& body, size_t inputs, size_t outputs) {
  if (body.inputs.size() == inputs && body.outputs.size() == outputs) return;
  fail(ErrorKind::invalid_model, "the body takes {} inputs and gives {} outputs, not {} and {}",
       body.inputs.size(), body.outputs.size(), inputs, outputs);
}

/// A scalar, unless the body declares a vector of one element.
Integers shape_of_one(const onnx::Declaration& input) {
  return input.info.shape && input.info.shape->size() == 1 ? Integers{1} : Integers{};
}

// The body runs only while its condition holds, so there that is the constant true. One that hands
// it on, as a counted loop does, then gives a constant too, and nothing is read back from a GPU.
Values lower_loop(const Node& node) {
  const onnx::Graph& body = node.graph_attr("body");
  Values operands = node.any_inputs();
  operands.resize(std::max<size_t>(operands.size(), 2));
  const size_t state_count = operands.size() - 2;
  require_arity(body, operands.size(), std::max(node.output_count(), state_count) + 1);

  const auto step = [counter_shape = shape_of_one(body.inputs[0]),
                     stacks_any = node.output_count() > state_count](std::span<const Tensor> inputs,
                                                                     StepContext& context) {
    constexpr int64_t kFirstRows = 16;
    const auto given = [&](size_t index, const char* what, int64_t fallback) {
      return inputs[index].dtype() == DType::none ? fallback : only_integer(inputs[index], what);
    };
    const int64_t trips = given(0, "the trip count", std::numeric_limits<int64_t>::max());
    Iterations iterations(context, inputs.subspan(2), 1, std::min(trips, kFirstRows));
    const auto inputs_for = [&](int64_t trip) {
      Tensors all{from_integers(DType::i64, counter_shape, {&trip, 1})};
      all.insert(all.end(), iterations.states().begin(), iterations.states().end());
      return all;
    };
    bool goes_on = given(1, "the condition", 1) != 0;
    for (int64_t trip = 0; goes_on && trip < trips; ++trip) {
      Tensor condition = iterations.run(inputs_for(trip)).front();
      if (trip + 1 == trips) break;
      if (condition.device() != Device::cpu()) condition = context.to_host(condition);
      goes_on = only_integer(condition, "the condition") != 0;
    }
    return iterations.results([&] { return inputs_for(0); }, stacks_any);
  };
  const Value holds = filled(to_dims(shape_of_one(body.inputs[1])), 1, DType::boolean);
  const Subgraph subgraph{&body, {Value(), holds}, /*counts=*/true};
  return node.run({step, {Side::host, Side::host, Side::device}}, operands, &subgraph);
}

/// One entry for each of `count` inputs or outputs, which is 0 if the attribute is absent.
Integers per_scan(const Node& node, std::string_view name, size_t count) {
  Integers values = node.find_attr<Integers>(name).value_or(Integers(count));
  if (values.size() != count) {
    fail(ErrorKind::invalid_model, "attribute '{}' has {} entries, not {}", name, values.size(),
         count);
  }
  return values;
}

/// A scan along the first axis of each sequence.
struct Scanner {
  size_t state_count;
  Integers backwards;  ///< For each sequence.
  bool stacks_any;

  Tensors scan(std::span<const Tensor> inputs, int64_t length, StepContext& context) const {
    const std::span<const Tensor> sequences = inputs.subspan(state_count);
    Iterations iterations(context, inputs.first(state_count), 0, length);
    for (int64_t t = 0; t < length; ++t) {
      Tensors step = iterations.states();
      for (size_t i = 0; i < sequences.size(); ++i) {
        step.push_back(row_of(sequences[i], backwards[i] != 0 ? length - 1 - t : t));
      }
      iterations.run(step);
    }
    const auto stand_ins = [&] {
      Tensors step = iterations.states();
      for (const Tensor& sequence : sequences) {
        step.emplace_back(sequence.dtype(),
                          Integers(sequence.shape().begin() + 1, sequence.shape().end()));
      }
      return step;
    };
    return iterations.results(stand_ins, stacks_any);
  }

  /// Opset 8 gives everything a batch axis, and its last input is each entry's length, if any.
  Tensors scan_batch(std::span<const Tensor> inputs, StepContext& context) const {
    const Integers& shape = inputs[state_count].shape();
    const Tensor& given = inputs.back();
    const Integers lengths = given.dtype() == DType::none ? Integers(shape[0], shape[1])
                                                          : to_integers(context.to_host(given));
    const auto fits = [&](int64_t length) { return length >= 0 && length <= shape[1]; };
    if (lengths.empty() || std::ssize(lengths) != shape[0] || !std::ranges::all_of(lengths, fits)) {
      fail(ErrorKind::invalid_argument, "the lengths {} do not fit sequences of shape {}", lengths,
           shape);
    }
    std::vector<Stack> stacks;
    for (int64_t entry = 0; entry < shape[0]; ++entry) {
      Tensors rows;
      for (const Tensor& input : inputs.first(inputs.size() - 1))
        rows.push_back(row_of(input, entry));
      const Tensors results = scan(rows, lengths[entry], context);
      stacks.resize(results.size(), Stack(shape[0]));
      for (size_t i = 0; i < results.size(); ++i) {
        stacks[i].push(i < state_count ? results[i] : padded(results[i], shape[1], context),
                       context);
      }
    }
    Tensors results;
    for (const Stack& stack : stacks) results.push_back(stack.result());
    return results;
  }

  static Tensor padded(const Tensor& rows, int64_t length, StepContext& context) {
    Integers shape = rows.shape();
    shape[0] = length - shape[0];
    const Tensor zeros(rows.dtype(), shape);
    if (is_plain(zeros.dtype())) std::memset(zeros.data(), 0, zeros.byte_count());
    return joined(std::array{rows, zeros}, 0, context);
  }
};

void require_one_size(std::span<const Value> inputs, int axis) {
  for (const Value& input : inputs) {
    if (input.dim(axis) == inputs.front().dim(axis)) continue;
    fail(ErrorKind::invalid_argument, "the inputs have lengths {} and {}, but must have one",
         inputs.front().dim(axis), input.dim(axis));
  }
}

Values lower_scan(const Node& node) {
  const bool batched = node.opset() < 9;
  Values inputs;
  for (size_t i = batched ? 1 : 0; i < node.any_inputs().size(); ++i) {
    inputs.push_back(node.any_input(i));
  }
  const auto count = static_cast<size_t>(node.count_attr("num_scan_inputs"));
  if (count > inputs.size() || inputs.size() - count > node.output_count()) {
    fail(ErrorKind::invalid_model, "{} inputs and {} outputs do not fit {} scan inputs",
         inputs.size(), node.output_count(), count);
  }
  const size_t states = inputs.size() - count;
  const size_t stacked = node.output_count() - states;
  const Subgraph body{&node.graph_attr("body")};
  require_arity(*body.graph, inputs.size(), node.output_count());
  const Scanner scanner{
      states, per_scan(node, batched ? "directions" : "scan_input_directions", count), stacked > 0};
  const std::span<Value> sequences = std::span(inputs).subspan(states);
  if (batched) {
    require_one_size(inputs, 0);
    require_one_size(sequences, 1);
    inputs.push_back(node.optional_input(0));
    const auto step = [scanner](std::span<const Tensor> tensors, StepContext& context) {
      return scanner.scan_batch(tensors, context);
    };
    return node.run({step, {Side::device}}, inputs, &body);
  }

  const Integers input_axes = per_scan(node, "scan_input_axes", count);
  for (size_t i = 0; i < count; ++i) {
    sequences[i] =
        with_axis_moved(node, sequences[i], resolve_axis(input_axes[i], sequences[i].rank()), 0);
  }
  require_one_size(sequences, 0);
  const auto step = [scanner](std::span<const Tensor> tensors, StepContext& context) {
    return scanner.scan(tensors, tensors.back().shape()[0], context);
  };
  Values results = node.run({step, {Side::device}}, inputs, &body);
  const Integers axes = per_scan(node, "scan_output_axes", stacked);
  const Integers backwards = per_scan(node, "scan_output_directions", stacked);
  for (size_t i = 0; i < stacked; ++i) {
    Value& result = results[states + i];
    result =
        with_axis_moved(node, result, 0, resolve_axis(axes[i], result.rank()), backwards[i] != 0);
  }
  return results;
}

Values lower_sequence_map(const Node& node) {
  node.input(0, DType::sequence);
  const Subgraph body{&node.graph_attr("body")};
  require_arity(*body.graph, node.any_inputs().size(), node.output_count());
  const auto step = [count = node.output_count()](std::span<const Tensor> inputs,
                                                  StepContext& context) {
    const size_t length = inputs[0].items().size();
    for (const Tensor& input : inputs) {
      if (input.dtype() != DType::sequence || input.items().size() == length) continue;
      fail(ErrorKind::invalid_argument, "the sequences have lengths {} and {}, but must have one",
           length, input.items().size());
    }
    Tensors results(count, Tensor::sequence({}));
    for (size_t i = 0; i < length; ++i) {
      context.check_cancelled();
      Tensors items;
      for (const Tensor& input : inputs) {
        items.push_back(input.dtype() == DType::sequence ? input.items()[i] : input);
      }
      items = context.run_body(items);
      for (size_t k = 0; k < count; ++k) results[k] = results[k].appended(items[k]);
    }
    return results;
  };
  return node.run({step, {Side::device}}, node.any_inputs(), &body);
}

/// `x` through the subgraph `name`, if the node has one.
Value modified(const Node& node, std::string_view name, const Value& x) {
  if (!node.has_attr(name)) return x;
  const Subgraph body{&node.graph_attr(name)};
  require_arity(*body.graph, 1, 1);
  const auto step = [](std::span<const Tensor> inputs, StepContext& context) {
    return context.run_body({inputs[0]});
  };
  const Value result = node.run({step, {Side::anywhere}}, {x}, &body).front();
  if (result.dtype() != x.dtype() || result.shape() != x.shape()) {
    fail(ErrorKind::invalid_model, "{} makes {} {} of {} {}", name, result.dtype(), result.shape(),
         x.dtype(), x.shape());
  }
  return result;
}

Value lower_flex_attention(const Node& node) {
  for (const Value& operand : node.inputs()) require_rank(operand, "an input", 4, 4);
  const Value& q = node.input(0);
  const DType precision = node.type_attr("softmax_precision", accumulation_type(q.dtype()));
  const Value scores =
      attention_scores(widened(q), widened(node.input(1)), node.find_attr<float>("scale"));
  const Value weights =
      normalize(NormKind::softmax, modified(node, "score_mod", cast(scores, precision)), 3);
  const Value values = widened(node.input(2));
  return cast(weighted_values(cast(modified(node, "prob_mod", weights), values.dtype()), values),
              q.dtype());
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Loop", lower_loop, kVariadic, "body"},
    {"Scan", lower_scan, kVariadic,
     "body num_scan_inputs directions scan_input_axes scan_input_directions scan_output_axes "
     "scan_output_directions"},
    {"SequenceMap", lower_sequence_map, kVariadic, "body"},
    {"ai.onnx.preview.FlexAttention", lower_flex_attention, 3,
     "prob_mod scale score_mod softmax_precision"},
});

}  // namespace

std::span<const Operator> loop_operators() { return kOperators; }

}  // namespace headrace::ops
