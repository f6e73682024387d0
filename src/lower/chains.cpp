#include "lower/chains.h"

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace headrace::lower {
namespace {

/// Each insertion copies the list of items, so a longer chain would be slow to lower.
constexpr size_t kMostChainedItems = 256;

bool is_worth_chaining(const onnx::Node& node) {
  const auto is_absent = [](const onnx::Name& name) { return name.id == onnx::Name::kAbsent; };
  if (!node.domain.empty() || node.inputs.size() <= 2 || node.outputs.size() != 1 ||
      is_absent(node.outputs[0]) || std::ranges::any_of(node.inputs, is_absent)) {
    return false;
  }
  const std::string& type = node.op_type;
  if (type == "SequenceConstruct") return node.inputs.size() <= kMostChainedItems;
  return type == "Sum" || type == "Mean" || type == "Min" || type == "Max";
}

/// Appends the chain for `node` to `nodes`. Its links keep the node's names, for messages.
void add_chain(const onnx::Node& node, std::vector<onnx::Node>& nodes, int& value_count) {
  const auto add_link = [&](std::string type, std::vector<onnx::Name> inputs) {
    onnx::Node& link = nodes.emplace_back();
    link.op_type = std::move(type);
    link.name = node.name;
    link.opset = onnx::kNewestOpset;
    link.inputs = std::move(inputs);
    link.outputs = {{node.outputs[0].text, value_count++}};
    return link.outputs[0];
  };
  const bool is_list = node.op_type == "SequenceConstruct";
  const bool is_mean = node.op_type == "Mean";
  const std::string link_type = is_list ? "SequenceInsert" : is_mean ? "Sum" : node.op_type;

  onnx::Name result = is_list ? add_link(node.op_type, {node.inputs[0]}) : node.inputs[0];
  for (const onnx::Name& operand : std::span(node.inputs).subspan(1))
    result = add_link(link_type, {result, operand});
  if (is_mean) {
    const onnx::Name count = add_link("Constant", {});
    nodes.back().attributes["value_int"] = int64_t{std::ssize(node.inputs)};
    add_link("Div", {result, add_link("CastLike", {count, result})});
  }
  nodes.back().outputs = node.outputs;
}

void chain_nodes(onnx::Graph& graph, const std::function<bool(const onnx::Node&)>& is_custom,
                 int& value_count) {
  std::vector<onnx::Node> nodes;
  nodes.reserve(graph.nodes.size());
  for (onnx::Node& node : graph.nodes) {
    for (auto& [name, attribute] : node.attributes) {
      if (auto* body = std::get_if<std::shared_ptr<onnx::Graph>>(&attribute))
        chain_nodes(**body, is_custom, value_count);
    }
    if (is_worth_chaining(node) && !is_custom(node)) {
      add_chain(node, nodes, value_count);
    } else {
      nodes.push_back(std::move(node));
    }
  }
  graph.nodes = std::move(nodes);
}

}  // namespace

void chain_variadic_nodes(onnx::Model& model,
                          const std::function<bool(const onnx::Node&)>& is_custom) {
  chain_nodes(model.graph, is_custom, model.value_count);
}

}  // namespace headrace::lower
