#include "onnx/functions.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"

namespace headrace::onnx {
namespace {

// A small file could otherwise expand without end.
constexpr int kDeepestCall = 100;
constexpr int kMostCopiedNodes = 1 << 20;

/// One call of a function. Without a function, it changes nothing in what it copies.
struct Call {
  const Function* function = nullptr;
  const Node* node = nullptr;
  std::string prefix = {};  ///< Of the names of the function's own values.

  void rename(Name& name) const {
    if (function == nullptr || name.text.empty()) return;
    const size_t index = std::ranges::find(function->inputs, name.text) - function->inputs.begin();
    if (index == function->inputs.size()) {
      name.text = prefix + name.text;
    } else {
      name.text = index < node->inputs.size() ? node->inputs[index].text : "";
    }
  }

  /// Null if the attribute is neither given nor has a default.
  const Attribute* argument(const Parameter& parameter) const {
    if (function == nullptr) return nullptr;
    for (const Attributes* source : {&node->attributes, &function->defaults}) {
      if (const auto found = source->find(parameter.name); found != source->end()) {
        return &found->second;
      }
    }
    return nullptr;
  }
};

class Inliner {
 public:
  explicit Inliner(const Functions& functions) : functions_(functions) {}

  void expand(Graph& graph, int depth) {
    for (Node& node : std::exchange(graph.nodes, {})) append(std::move(node), graph.nodes, depth);
  }

 private:
  void append(Node node, std::vector<Node>& nodes, int depth) {
    if (depth > kDeepestCall) {
      fail(ErrorKind::invalid_model, "functions call themselves, or nest too deeply, at {}", node);
    }
    const auto found = functions_.find({node.domain, node.op_type, node.overload});
    if (found == functions_.end()) {
      for (auto& [name, attribute] : node.attributes) {
        if (auto* body = std::get_if<std::shared_ptr<Graph>>(&attribute)) expand(**body, depth + 1);
      }
      nodes.push_back(std::move(node));
      return;
    }
    const Function& function = found->second;
    if (node.inputs.size() > function.inputs.size() ||
        node.outputs.size() > function.outputs.size()) {
      fail(ErrorKind::invalid_model, "{} has more inputs or outputs than its function", node);
    }
    const Call call{&function, &node, text("{}#{}/", node.op_type, ++calls_)};
    for (const Node& inner : function.nodes) append(copy(inner, call), nodes, depth + 1);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].text.empty()) continue;
      Node& result = nodes.emplace_back();
      result.op_type = "Identity";
      result.opset = 1;
      result.inputs = {{function.outputs[i]}};
      result.outputs = {node.outputs[i]};
      call.rename(result.inputs.front());
    }
  }

  Node copy(Node node, const Call& call) {
    if (++copied_ > kMostCopiedNodes) {
      fail(ErrorKind::unsupported, "the model's functions expand to over {} nodes",
           kMostCopiedNodes);
    }
    for (Name& name : node.inputs) call.rename(name);
    for (Name& name : node.outputs) call.rename(name);
    for (const auto& [name, attribute] : std::exchange(node.attributes, {})) {
      const auto* parameter = std::get_if<Parameter>(&attribute);
      if (parameter == nullptr) {
        node.attributes[name] = copy(attribute, call);
      } else if (const Attribute* argument = call.argument(*parameter)) {
        node.attributes[name] = copy(*argument, Call{});
      }
    }
    if (call.function != nullptr) {
      const auto opset = call.function->opsets.find(node.domain);
      if (opset != call.function->opsets.end()) node.opset = opset->second;
      if (!node.name.empty()) node.name = call.prefix + node.name;
    }
    return node;
  }

  Attribute copy(const Attribute& attribute, const Call& call) {
    const auto* body = std::get_if<std::shared_ptr<Graph>>(&attribute);
    if (body == nullptr) return attribute;
    auto graph = std::make_shared<Graph>(**body);
    for (Node& node : graph->nodes) node = copy(std::move(node), call);
    for (Declaration& input : graph->inputs) call.rename(input.name);
    for (Declaration& output : graph->outputs) call.rename(output.name);
    for (Initializer& initializer : graph->initializers) call.rename(initializer.name);
    return graph;
  }

  const Functions& functions_;
  int calls_ = 0;
  int copied_ = 0;
};

}  // namespace

void inline_functions(Graph& graph, const Functions& functions) {
  if (!functions.empty()) Inliner(functions).expand(graph, 0);
}

}  // namespace headrace::onnx
