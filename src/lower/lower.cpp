#include "lower/lower.h"

#include <algorithm>
#include <utility>

#include "ir/simplify.h"
#include "lower/chains.h"
#include "lower/composite.h"
#include "lower/interpreter.h"
#include "lower/support.h"

namespace headrace::lower {
namespace {

/// The tensor of a Constant node, if it is large. Some exporters write every weight so.
const Tensor* weight_in(const onnx::Node& node) {
  if (node.op_type != "Constant" || !node.domain.empty() || node.attributes.size() != 1 ||
      !node.attributes.contains("value") || node.outputs.size() != 1 ||
      node.outputs[0].id == onnx::Name::kAbsent) {
    return nullptr;
  }
  const auto* tensor = std::get_if<Tensor>(&node.attributes.begin()->second);
  return tensor != nullptr && tensor->element_count() > ir::kMostFoldedElements ? tensor : nullptr;
}

/// Leaves `weights` the only owner of the graph's, so that a packed form can replace each.
void take_weights(onnx::Graph& graph, Values& weights) {
  const auto take = [&](const onnx::Name& name, const Tensor& tensor) {
    weights[name.id] = any_weight(tensor, name.id);
  };
  for (onnx::Initializer& weight : graph.initializers)
    take(weight.name, std::exchange(weight.tensor, {}));
  for (onnx::Node& node : graph.nodes) {
    if (const Tensor* weight = weight_in(node)) take(node.outputs[0], *weight);
    for (auto& [name, attribute] : node.attributes) {
      auto* body = std::get_if<std::shared_ptr<onnx::Graph>>(&attribute);
      if (body == nullptr) continue;
      *body = std::make_shared<onnx::Graph>(**body);  // Copies of a model share their subgraphs.
      take_weights(**body, weights);
    }
  }
  std::erase_if(graph.nodes, weight_in);
}

}  // namespace

Lowering::Lowering(onnx::Model model, const OperatorTable& operators,
                   std::vector<ExtraOperator> extras)
    : model_(std::move(model)),
      operators_(operators),
      extras_(std::move(extras)),
      weights_(supported_weights()),
      outline_(model_) {
  infer_output_types();
}

Values Lowering::supported_weights() {
  const auto is_custom = [&](const onnx::Node& node) { return find_extra(node) != nullptr; };
  require_support(model_.graph, operators_, is_custom);
  Values weights(model_.value_count);
  take_weights(model_.graph, weights);
  chain_variadic_nodes(model_, is_custom);
  weights.resize(model_.value_count);
  return weights;
}

// People look inside a model by adding outputs that have only a name. Where lowering on guessed
// sizes reaches the end, it tells their types; otherwise they stay undefined.
void Lowering::infer_output_types() {
  constexpr int64_t kGuessedSize = 64;
  std::vector<onnx::Declaration>& outputs = model_.graph.outputs;
  if (std::ranges::all_of(outputs, &onnx::Declaration::has_type)) return;
  std::vector<int> ranks;
  for (const onnx::Declaration& input : graph().inputs) {
    if (!has_default(input) && !input.info.shape) return;
    ranks.push_back(has_default(input) ? kDefault : static_cast<int>(input.info.shape->size()));
  }
  const Frontier start = entry(ranks);
  std::vector<int64_t> sample;
  for (const Bounds& bounds : start.symbol_bounds) {
    sample.push_back(std::clamp(kGuessedSize, bounds.lowest, bounds.highest));
  }
  Segment segment;
  try {
    segment = lower(start, sample);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid_argument) throw;
    return;
  }
  for (size_t i = 0; i < outputs.size() && !segment.next; ++i) {
    if (outputs[i].has_type) continue;
    outputs[i].info.dtype = segment.results[i].dtype();
    outputs[i].has_type = true;
  }
}

Frontier Lowering::entry(std::span<const int> ranks) const {
  Frontier start{&graph(), outline_.start_of(graph())};
  for (size_t i = 0; i < ranks.size(); ++i) {
    if (ranks[i] == kDefault) continue;
    const onnx::Declaration& input = graph().inputs[i];
    start.arrivals.push_back(ranks[i] == kNone ? Arrival{DType::none, 0}
                                               : Arrival{input.info.dtype, ranks[i]});
    start.input_ids.push_back(input.name.id);

    for (int axis = 0; axis < ranks[i]; ++axis) {
      const bool is_declared = input.info.shape && !input.info.shape->empty();
      const auto fixed = is_declared ? (*input.info.shape)[axis].size : std::nullopt;
      start.symbol_bounds.push_back(fixed ? Bounds{*fixed, *fixed} : kSizeBounds);
    }
  }
  return start;
}

// Lowering again after symbols have merged gives a graph that is canonical throughout.
Segment Lowering::lower(const Frontier& start, SymbolValues sample, const Environment& environment,
                        const Advice& advice) const {
  constexpr int kMostRounds = 4;
  Importer inputs(start, sample, environment);
  std::vector<int> guard_places;
  try {
    for (int round = 1;; ++round) {
      Segment segment = interpret(*this, start, advice, inputs, guard_places);
      if (round < kMostRounds && inputs.symbols()->refine()) continue;
      inputs.symbols()->freeze();
      segment.guard_places = std::move(guard_places);
      return segment;
    }
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid_argument) throw;
    throw LoweringError(error, inputs.imports());
  }
}

const ExtraOperator* Lowering::find_extra(const onnx::Node& node) const {
  const auto found = std::ranges::find_if(extras_, [&](const ExtraOperator& extra) {
    return extra.domain == node.domain && extra.type == node.op_type;
  });
  return found == extras_.end() ? nullptr : &*found;
}

Values Lowering::apply(const Node& node) const {
  const ExtraOperator* extra = find_extra(node.source());
  if (extra == nullptr) return operators_.find(node.source())->apply(node);
  const auto step = node.prepared([&] { return extra->make(node.source(), node.input_types()); });
  // A copy of the step would not share its state.
  const auto run = [step](std::span<const Tensor> inputs, StepContext& context) {
    return step->run(inputs, context);
  };
  return node.run({run, step->sides}, node.any_inputs());
}

std::shared_ptr<const void> Lowering::prepared(Key key, const Oracle::Maker& make) const {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<const void>& made = prepared_[key];
  if (!made) made = make();
  return made;
}

}  // namespace headrace::lower
