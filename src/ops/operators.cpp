#include "ops/operators.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <unordered_map>

namespace headrace::ops {
namespace {

constexpr std::array kFamilies{
    activation_operators,
    attention_operators,
    cast_operators,
    convolution_operators,
    detection_operators,
    determinant_operators,
    einsum_operators,
    elementwise_operators,
    gather_operators,
    generator_operators,
    image_operators,
    linear_attention_operators,
    loop_operators,
    loss_operators,
    microsoft_attention_operators,
    microsoft_block_operators,
    microsoft_fused_operators,
    microsoft_group_attention_operators,
    microsoft_norm_operators,
    microsoft_quantized_operators,
    ml_feature_operators,
    ml_model_operators,
    ml_tree_operators,
    ngram_operators,
    normalization_operators,
    packing_operators,
    pooling_operators,
    product_operators,
    quantization_operators,
    quantized_product_operators,
    random_operators,
    recurrent_operators,
    reduction_operators,
    resize_operators,
    sampling_operators,
    scatter_operators,
    selection_operators,
    sequence_operators,
    shape_operators,
    signal_operators,
    slice_operators,
    string_operators,
};

using Index = std::unordered_map<std::string_view, const Operator*>;

const Index& operators_by_name() {
  static const Index* const index = [] {
    auto* made = new Index;  // Never destroyed: threads may outlive `main`.
    for (const Operator* op : all_operators()) made->emplace(op->name, op);
    return made;
  }();
  return *index;
}

}  // namespace

bool Operator::has_attribute(std::string_view attribute) const {
  return std::ranges::any_of(std::views::split(attributes, ' '),
                             [&](const auto& word) { return std::ranges::equal(word, attribute); });
}

Values Operator::apply(const Node& node) const {
  return std::visit([&](auto formula) { return Values{formula(node)}; }, lower);
}

Value lower_as(std::string_view name, const Node& node) {
  return operators_by_name().at(name)->apply(node).front();
}

std::vector<const Operator*> all_operators() {
  std::vector<const Operator*> all;
  for (const auto family : kFamilies) {
    for (const Operator& op : family()) all.push_back(&op);
  }
  return all;
}

const Operator* find_operator(const onnx::Node& node) {
  const Index& index = operators_by_name();
  const auto found =
      index.find(node.domain.empty() ? node.op_type : node.domain + "." + node.op_type);
  return found != index.end() && found->second->since <= node.opset ? found->second : nullptr;
}

}  // namespace headrace::ops
