#include "ops/operators.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <unordered_map>

namespace headrace::ops {
namespace {

constexpr std::array kFamilies{
    activation_operators, attention_operators,   cast_operators,          convolution_operators,
    detection_operators,  determinant_operators, einsum_operators,        elementwise_operators,
    gather_operators,     generator_operators,   image_operators,         loop_operators,
    loss_operators,       microsoft_operators,   ml_feature_operators,    ml_model_operators,
    ml_tree_operators,    ngram_operators,       normalization_operators, packing_operators,
    pooling_operators,    product_operators,     quantization_operators,  random_operators,
    reduction_operators,  resize_operators,      sampling_operators,      scatter_operators,
    selection_operators,  sequence_operators,    shape_operators,         signal_operators,
    slice_operators,      string_operators,
};

using Index = std::unordered_map<std::string_view, const Operator*>;

const Index* make_index() {
  auto* index = new Index;
  for (const auto family : kFamilies) {
    for (const Operator& op : family()) index->emplace(op.name, &op);
  }
  return index;
}

}  // namespace

bool Operator::has_attribute(std::string_view attribute) const {
  return std::ranges::any_of(std::views::split(attributes, ' '),
                             [&](const auto& word) { return std::ranges::equal(word, attribute); });
}

Values Operator::apply(const Node& node) const {
  return std::visit([&](auto formula) { return Values{formula(node)}; }, lower);
}

const Operator* find_operator(const onnx::Node& node) {
  static const Index& index = *make_index();  // Never destroyed: threads may outlive `main`.
  const auto found =
      index.find(node.domain.empty() ? node.op_type : node.domain + "." + node.op_type);
  return found != index.end() && found->second->since <= node.opset ? found->second : nullptr;
}

}  // namespace headrace::ops
