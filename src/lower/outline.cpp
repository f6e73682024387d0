#include "lower/outline.h"

#include <algorithm>
#include <iterator>

namespace headrace::lower {

Outline::Outline(const onnx::Model& model) : lives_(model.value_count) {
  add(model.graph, -1);
  for (int id = 0; id < std::ssize(lives_); ++id) {
    if (lives_[id].last_use >= 0) entries_[lives_[id].last_use].dying.push_back(id);
  }
}

// What a subgraph reads from outside is in use until its node is done, as a loop may go round
// again.
void Outline::add(const onnx::Graph& graph, int owner) {
  const auto size = [&] { return static_cast<int>(entries_.size()); };
  const auto use = [&](const onnx::Name& name) {
    if (name.id != onnx::Name::kAbsent) lives_[name.id].last_use = size() - 1;
  };
  starts_[&graph] = size();
  for (const onnx::Declaration& input : graph.inputs) lives_[input.name.id].is_input = true;
  for (const onnx::Node& node : graph.nodes) {
    const int place = size();
    entries_.push_back({&node, &graph, owner});
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* body = std::get_if<std::shared_ptr<onnx::Graph>>(&attribute))
        add(**body, place);
    }
    entries_[place].after = size();
    std::ranges::for_each(node.inputs, use);
    std::ranges::for_each(node.captures, use);
    for (const onnx::Name& output : node.outputs) {
      if (output.id != onnx::Name::kAbsent) lives_[output.id].definition = place;
    }
  }
  entries_.push_back({nullptr, &graph, owner});
  for (const onnx::Declaration& output : graph.outputs) use(output.name);
}

std::vector<int> Outline::dying_between(int begin, int end) const {
  std::vector<int> ids;
  for (int place = begin; place < end; ++place) {
    std::ranges::copy_if(entries_[place].dying, std::back_inserter(ids),
                         [&](int id) { return lives_[id].definition < begin; });
  }
  return ids;
}

}  // namespace headrace::lower
