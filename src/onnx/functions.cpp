#include "onnx/functions.h"

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>

#include "base/fail.h"
#include "base/limits.h"
#include "base/overloaded.h"

namespace headrace::onnx {
namespace {

const Function* function_called_by(const Node& node, const Functions& functions) {
  const auto found = functions.find(std::tie(node.domain, node.op_type, node.overload));
  return found == functions.end() ? nullptr : &found->second;
}

void require_depth(int depth, const Node& node) {
  if (depth <= limits::kDeepestCall) return;
  fail(ErrorKind::invalid_model, "functions and subgraphs are nested more than {} deep, at {}",
       limits::kDeepestCall, node);
}

void require_node_count(int64_t count) {
  if (count <= limits::kMostNodes) return;
  fail(ErrorKind::unsupported, "the model's functions expand to more than {} nodes",
       limits::kMostNodes);
}

/// Counts the nodes that expanding would give, in the time that reading them takes.
class Forecast {
 public:
  explicit Forecast(const Functions& functions) : functions_(functions) {}

  /// Leaves out subgraphs that are passed to functions, which may be used any number of times.
  int64_t count(const std::vector<Node>& nodes, int depth) {
    int64_t total = 0;
    for (const Node& node : nodes) {
      total += count(node, depth);
      require_node_count(total);
    }
    return total;
  }

 private:
  int64_t count(const Node& node, int depth) {
    require_depth(depth, node);
    if (const Function* function = function_called_by(node, functions_)) {
      const auto [entry, is_new] = counts_.try_emplace(function);
      std::optional<int64_t>& known = entry->second;
      if (is_new) known = count(function->nodes, depth + 1);
      if (!known) fail(ErrorKind::invalid_model, "functions call themselves, at {}", node);
      return *known + std::ssize(node.outputs);
    }
    int64_t total = 1;
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* body = std::get_if<std::shared_ptr<Graph>>(&attribute))
        total += count((*body)->nodes, depth + 1);
    }
    return total;
  }

  const Functions& functions_;
  std::unordered_map<const Function*, std::optional<int64_t>> counts_;  ///< Unset while counting.
};

// Roughly the memory that a copy takes. Elements of tensors are shared, and so is a subgraph until
// it is copied in turn.
size_t bytes_of(const std::string& text) { return sizeof(std::string) + text.size(); }

size_t bytes_of(const Tensor& tensor) { return tensor.shape().size() * sizeof(int64_t); }

size_t bytes_of(const Attribute& attribute) {
  const Overloaded contents{
      [](const std::string& text) { return bytes_of(text); },
      [](const Tensor& tensor) { return bytes_of(tensor); },
      [](const Parameter& parameter) { return bytes_of(parameter.name); },
      [](const std::vector<std::string>& texts) {
        size_t bytes = 0;
        for (const std::string& text : texts) bytes += bytes_of(text);
        return bytes;
      },
      []<class T>(const std::vector<T>& numbers) { return numbers.size() * sizeof(T); },
      [](const auto&) { return size_t{0}; },
  };
  return sizeof attribute + std::visit(contents, attribute);
}

size_t bytes_of(const TensorInfo& info) {
  size_t bytes = sizeof info + info.name.size();
  for (const TensorInfo& part : info.contents) bytes += bytes_of(part);
  if (!info.shape) return bytes;
  for (const Extent& extent : *info.shape) bytes += sizeof extent + extent.name.size();
  return bytes;
}

/// One call of a function. Without a function, it changes nothing in what it copies.
struct CallSite {
  const Function* function = nullptr;
  const Node* node = nullptr;
  std::string prefix = {};  ///< Of the names of the function's own values.

  std::string renamed(const std::string& name) const {
    if (function == nullptr || name.empty()) return name;
    const auto input = function->inputs.find(name);
    if (input == function->inputs.end()) return prefix + name;
    return input->second < node->inputs.size() ? node->inputs[input->second].text : "";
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
    require_depth(depth, node);
    const Function* function = function_called_by(node, functions_);
    if (function == nullptr) {
      for (auto& [name, attribute] : node.attributes) {
        if (auto* body = std::get_if<std::shared_ptr<Graph>>(&attribute)) expand(**body, depth + 1);
      }
      return keep(std::move(node), nodes);
    }
    if (node.inputs.size() > function->input_count ||
        node.outputs.size() > function->outputs.size()) {
      fail(ErrorKind::invalid_model, "{} has more inputs or outputs than its function", node);
    }
    const CallSite call{function, &node, text("{}#{}/", node.op_type, ++calls_)};
    for (const Node& inner : function->nodes) append(copy(inner, call, depth), nodes, depth + 1);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].text.empty()) continue;
      spend(sizeof(Node));
      Node result;
      result.op_type = "Identity";
      result.opset = 1;
      result.inputs = {{function->outputs[i]}};
      result.outputs = {node.outputs[i]};
      rename(result.inputs.front(), call);
      keep(std::move(result), nodes);
    }
  }

  void keep(Node node, std::vector<Node>& nodes) {
    require_node_count(++kept_);
    nodes.push_back(std::move(node));
  }

  void rename(Name& name, const CallSite& call) {
    name.text = call.renamed(name.text);
    spend(bytes_of(name.text));
  }

  Node copy(Node node, const CallSite& call, int depth) {
    require_depth(depth, node);
    for (Name& name : node.inputs) rename(name, call);
    for (Name& name : node.outputs) rename(name, call);
    for (const auto& [name, attribute] : std::exchange(node.attributes, {})) {
      spend(bytes_of(name) + bytes_of(attribute));
      const auto* parameter = std::get_if<Parameter>(&attribute);
      if (parameter == nullptr) {
        node.attributes[name] = copy(attribute, call, depth);
      } else if (const Attribute* argument = call.argument(*parameter)) {
        spend(bytes_of(*argument));
        node.attributes[name] = copy(*argument, CallSite{}, depth);
      }
    }
    if (call.function != nullptr) {
      const auto opset = call.function->opsets.find(node.domain);
      if (opset != call.function->opsets.end()) node.opset = opset->second;
      if (!node.name.empty()) node.name = call.prefix + node.name;
    }
    spend(sizeof node + node.name.size() + node.op_type.size() + node.domain.size() +
          node.overload.size());
    return node;
  }

  Attribute copy(const Attribute& attribute, const CallSite& call, int depth) {
    const auto* body = std::get_if<std::shared_ptr<Graph>>(&attribute);
    if (body == nullptr) return attribute;
    auto graph = std::make_shared<Graph>(**body);
    spend(sizeof(Graph) + graph->name.size() + graph->doc_string.size());
    for (Node& node : graph->nodes) node = copy(std::move(node), call, depth + 1);
    for (std::vector<Declaration>* declarations : {&graph->inputs, &graph->outputs}) {
      for (Declaration& declaration : *declarations) {
        spend(bytes_of(declaration.info));
        rename(declaration.name, call);
      }
    }
    for (Initializer& initializer : graph->initializers) {
      spend(sizeof initializer + bytes_of(initializer.tensor));
      rename(initializer.name, call);
    }
    return graph;
  }

  void spend(size_t bytes) {
    spent_ += bytes;
    if (std::cmp_less_equal(spent_, limits::kMostExpandedBytes)) return;
    fail(ErrorKind::unsupported, "the model's functions expand to more than {} MiB",
         limits::kMostExpandedBytes >> 20);
  }

  const Functions& functions_;
  int calls_ = 0;
  int64_t kept_ = 0;
  size_t spent_ = 0;
};

}  // namespace

void inline_functions(Graph& graph, const Functions& functions) {
  if (functions.empty()) return;
  Forecast(functions).count(graph.nodes, 0);
  Inliner(functions).expand(graph, 0);
}

}  // namespace headrace::onnx
