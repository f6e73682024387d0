#include "onnx/link.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <iterator>
#include <memory_resource>
#include <queue>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/fail.h"
#include "base/limits.h"

namespace headrace::onnx {
namespace {

/// Converters forget to import domains. As in ONNX Runtime, a well-known one is then at its newest.
int64_t opset_of(std::string_view domain, const Opsets& imports) {
  if (const auto found = imports.find(domain); found != imports.end()) return found->second;
  // A file that is cut short after its graph has no imports at all.
  if (imports.empty()) return 0;
  if (domain.empty()) return kNewestOpset;
  if (domain == "ai.onnx.ml") return 5;
  return domain == "com.microsoft" || domain == "ai.onnx.preview" ? 1 : 0;
}

bool is_constant(const Node& node) {
  return node.op_type == "Constant" && node.domain.empty() && node.outputs.size() == 1;
}

/// ONNX Runtime reads Constant nodes as further initializers. So the last of a name holds, and one
/// with an input's name is that input's default.
void merge_repeated_constants(Graph& graph) {
  std::unordered_map<std::string, int> counts;
  for (const Node& node : graph.nodes) {
    if (is_constant(node)) ++counts[node.outputs[0].text];
  }
  std::erase_if(graph.initializers,
                [&](const Initializer& weight) { return counts.contains(weight.name.text); });
  std::unordered_set<std::string_view> inputs;
  for (const Declaration& input : graph.inputs) inputs.insert(input.name.text);

  for (Node& node : graph.nodes) {
    if (!is_constant(node)) continue;
    const Name& name = node.outputs[0];
    const int later_copies = --counts[name.text];
    const auto value = node.attributes.find("value");
    const auto* tensor =
        value == node.attributes.end() ? nullptr : std::get_if<Tensor>(&value->second);
    const bool is_default = tensor != nullptr && inputs.contains(name.text);
    if (is_default && later_copies == 0) graph.initializers.push_back({name, *tensor});
    if (is_default || later_copies > 0) node.outputs.clear();
  }
  std::erase_if(graph.nodes, [](const Node& node) {
    return node.op_type == "Constant" && node.outputs.empty();
  });
}

/// The names of one graph.
class NameScope {
 public:
  NameScope(Model& model, NameScope* outer, int64_t& capture_count)
      : model_(model), outer_(outer), capture_count_(capture_count) {}

  /// Returns the outer values that the graph reads.
  std::vector<Name> link(Graph& graph) {
    merge_repeated_constants(graph);
    // Old files list every initializer as an input, but nothing can feed those of a subgraph.
    if (outer_ != nullptr) {
      std::unordered_set<std::string_view> weights;
      for (const Initializer& weight : graph.initializers) weights.insert(weight.name.text);
      std::erase_if(graph.inputs, [&](auto& input) { return weights.contains(input.name.text); });
    }
    ids_.reserve(graph.inputs.size() + graph.initializers.size() + graph.nodes.size());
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
    for (Declaration& output : graph.outputs) resolve(output.name, nullptr);
    sort(graph.nodes);
    return {captures_.begin(), captures_.end()};
  }

 private:
  void define(Name& name) {
    name.id = model_.value_count++;
    if (!ids_.emplace(name.text, name.id).second) {
      fail(ErrorKind::invalid_model, "the value '{}' is defined twice", name.text);
    }
  }

  /// `reader` is null for an output of the graph.
  void resolve(Name& name, const Node* reader) {
    if (const auto found = ids_.find(name.text); found != ids_.end()) {
      name.id = found->second;
    } else if (outer_ != nullptr) {
      outer_->resolve(name, reader);
      capture(name);
    } else {
      fail(ErrorKind::invalid_model, "nothing defines the value '{}', read by {}", name.text,
           reader != nullptr ? to_string(*reader) : "the graph's outputs");
    }
  }

  // From here on the name is found in this scope, and so is captured once.
  void capture(const Name& name) {
    ++capture_count_;
    if (capture_count_ > limits::kMostCaptures) {
      fail(ErrorKind::unsupported, "the model's subgraphs read more than {} outer values",
           limits::kMostCaptures);
    }
    ids_.emplace(captures_.emplace_back(name).text, name.id);
  }

  void link(Node& node) {
    if (node.opset == 0) node.opset = opset_of(node.domain, model_.opsets);
    for (Name& input : node.inputs) {
      if (!input.text.empty()) resolve(input, &node);
    }
    for (auto& [name, attribute] : node.attributes) {
      if (const auto* body = std::get_if<std::shared_ptr<Graph>>(&attribute)) {
        std::ranges::move(NameScope(model_, this, capture_count_).link(**body),
                          std::back_inserter(node.captures));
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
        --waiting_for[consumer];
        if (waiting_for[consumer] == 0) ready.push(consumer);
      }
    }
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (waiting_for[i] == 0) continue;
      fail(ErrorKind::invalid_model, "the graph has a cycle at or before {}", to_string(nodes[i]));
    }
    nodes = std::move(sorted);
  }

  Model& model_;
  NameScope* outer_;
  int64_t& capture_count_;  ///< Of the whole model.
  std::pmr::monotonic_buffer_resource memory_;
  /// The keys lie in `captures_`, or in the graph until it is sorted.
  std::pmr::unordered_map<std::string_view, int> ids_{&memory_};
  std::deque<Name> captures_;
};

}  // namespace

void link(Model& model) {
  int64_t capture_count = 0;
  NameScope(model, nullptr, capture_count).link(model.graph);
}

}  // namespace headrace::onnx
