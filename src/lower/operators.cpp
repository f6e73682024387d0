#include "lower/operators.h"

#include <algorithm>
#include <ranges>

namespace headrace::lower {

bool Operator::has_attribute(std::string_view attribute) const {
  return std::ranges::any_of(std::views::split(attributes, ' '),
                             [&](const auto& word) { return std::ranges::equal(word, attribute); });
}

Values Operator::apply(const Node& node) const {
  return std::visit([&](auto formula) { return Values{formula(node)}; }, lower);
}

OperatorTable::OperatorTable(std::initializer_list<std::span<const Operator>> families) {
  for (const std::span<const Operator> family : families) {
    for (const Operator& op : family) rows_.emplace(op.name, &op);
  }
}

const Operator* OperatorTable::find(const onnx::Node& node) const {
  const auto found =
      rows_.find(node.domain.empty() ? node.op_type : node.domain + "." + node.op_type);
  return found != rows_.end() && found->second->since <= node.opset ? found->second : nullptr;
}

}  // namespace headrace::lower
