#include "onnx/link.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <unordered_map>
#include <utility>

#include "base/fail.h"

namespace headrace::onnx {
namespace {

/// The names of one graph.
class Scope {
 public:
  Scope(Model& model, Scope* outer) : model_(model), outer_(outer) {}

  /// Returns the outer values that the graph reads.
  std::vector<Name> link(Graph& graph) {
    // Old files list every initializer as an input, but nothing can feed those of a subgraph.
    std::erase_if(graph.inputs, [&](const Declaration& input) {
      const auto is_its = [&](const Initializer& weight) {
        return weight.name.text == input.name.text;
      };
      return outer_ != nullptr && std::ranges::any_of(graph.initializers, is_its);
    });
    for (Declaration& input : graph.inputs) define(input.name);
    for (Initializer& initializer : graph.initializers) {
      // One that shares an input's name is that input's default.
      const auto input = ids_.find(initializer.name.text);
      input != ids_.end() ? void(initializer.name.id = input->second) : define(initializer.name);
    }
    for (Node& node : graph.nodes) {
      for (Name& output : node.outputs) {
        if (!output.text.empty()) define(output);
      }
    }
    for (Node& node : graph.nodes) link(node);
    for (Declaration& output : graph.outputs) resolve(output.name, "the graph's outputs");
    sort(graph.nodes);
    return std::move(captures_);
  }

 private:
  void define(Name& name) {
    name.id = model_.value_count++;
    if (!ids_.emplace(name.text, name.id).second) {
      fail(ErrorKind::invalid_model, "the value '{}' is defined twice", name.text);
    }
  }

  void resolve(Name& name, const std::string& reader) {
    if (const auto found = ids_.find(name.text); found != ids_.end()) {
      name.id = found->second;
    } else if (outer_ != nullptr) {
      outer_->resolve(name, reader);
      captures_.push_back(name);
    } else {
      fail(ErrorKind::invalid_model, "nothing defines the value '{}', read by {}", name.text,
           reader);
    }
  }

  void link(Node& node) {
    const auto opset = model_.opsets.find(node.domain);
    if (node.opset == 0 && opset != model_.opsets.end()) node.opset = opset->second;
    const std::string reader = to_string(node);
    for (Name& input : node.inputs) {
      if (!input.text.empty()) resolve(input, reader);
    }
    for (auto& [name, attribute] : node.attributes) {
      if (const auto* body = std::get_if<std::shared_ptr<Graph>>(&attribute)) {
        for (Name& captured : Scope(model_, this).link(**body)) node.captures.push_back(captured);
      }
    }
  }

  // Of the nodes that are ready, the earliest goes first, so a sorted graph keeps its order.
  static void sort(std::vector<Node>& nodes) {
    std::unordered_map<int, size_t> producers;
    for (size_t i = 0; i < nodes.size(); ++i) {
      for (const Name& output : nodes[i].outputs) producers[output.id] = i;
    }
    producers.erase(Name::kAbsent);
    std::vector<std::vector<size_t>> consumers(nodes.size());
    std::vector<int> waiting_for(nodes.size());
    std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
    for (size_t i = 0; i < nodes.size(); ++i) {
      for (const auto* names : {&nodes[i].inputs, &nodes[i].captures}) {
        for (const Name& name : *names) {
          const auto producer = producers.find(name.id);
          if (producer == producers.end()) continue;
          consumers[producer->second].push_back(i);
          ++waiting_for[i];
        }
      }
      if (waiting_for[i] == 0) ready.push(i);
    }
    std::vector<Node> sorted;
    while (!ready.empty()) {
      const size_t next = ready.top();
      ready.pop();
      sorted.push_back(std::move(nodes[next]));
      for (const size_t consumer : consumers[next]) {
        if (--waiting_for[consumer] == 0) ready.push(consumer);
      }
    }
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (waiting_for[i] == 0) continue;
      fail(ErrorKind::invalid_model, "the graph has a cycle at or before {}", to_string(nodes[i]));
    }
    nodes = std::move(sorted);
  }

  Model& model_;
  Scope* outer_;
  std::unordered_map<std::string, int> ids_;
  std::vector<Name> captures_;
};

}  // namespace

void link(Model& model) { Scope(model, nullptr).link(model.graph); }

}  // namespace headrace::onnx
