// The operator table. Each family's file holds its formulas and its rows.
#pragma once

#include <cstddef>
#include <limits>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "ops/formulas.h"
#include "ops/node.h"

namespace headrace::ops {

inline constexpr size_t kVariadic = std::numeric_limits<size_t>::max();

/// A node with more inputs or other attributes than its row names is refused, so that nothing
/// which a later opset adds is ever ignored.
struct Operator {
  /// Outside ai.onnx, the domain comes first: "com.microsoft.BiasGelu".
  std::string_view name;
  std::variant<Value (*)(const Node&), Values (*)(const Node&)> lower;
  size_t most_inputs = 1;
  std::string_view attributes = {};  ///< Separated by spaces.
  /// Older opsets, which gave the operator another meaning, are refused.
  int64_t since = 1;

  bool has_attribute(std::string_view attribute) const;
  Values apply(const Node& node) const;
};

std::vector<const Operator*> all_operators();

/// Null if the operator is not supported at the node's opset.
const Operator* find_operator(const onnx::Node& node);

/// The first result of the operator `name` on a node of another, which is built around it.
Value lower_as(std::string_view name, const Node& node);

std::span<const Operator> activation_operators();
std::span<const Operator> attention_operators();
std::span<const Operator> cast_operators();
std::span<const Operator> convolution_operators();
std::span<const Operator> detection_operators();
std::span<const Operator> determinant_operators();
std::span<const Operator> einsum_operators();
std::span<const Operator> elementwise_operators();
std::span<const Operator> gather_operators();
std::span<const Operator> generator_operators();
std::span<const Operator> image_operators();
std::span<const Operator> linear_attention_operators();
std::span<const Operator> loop_operators();
std::span<const Operator> loss_operators();
std::span<const Operator> microsoft_attention_operators();
std::span<const Operator> microsoft_block_operators();
std::span<const Operator> microsoft_fused_operators();
std::span<const Operator> microsoft_group_attention_operators();
std::span<const Operator> microsoft_norm_operators();
std::span<const Operator> microsoft_quantized_operators();
std::span<const Operator> ml_feature_operators();
std::span<const Operator> ml_model_operators();
std::span<const Operator> ml_tree_operators();
std::span<const Operator> ngram_operators();
std::span<const Operator> normalization_operators();
std::span<const Operator> packing_operators();
std::span<const Operator> pooling_operators();
std::span<const Operator> product_operators();
std::span<const Operator> quantization_operators();
std::span<const Operator> quantized_product_operators();
std::span<const Operator> random_operators();
std::span<const Operator> recurrent_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> sampling_operators();
std::span<const Operator> scatter_operators();
std::span<const Operator> selection_operators();
std::span<const Operator> sequence_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> signal_operators();
std::span<const Operator> slice_operators();
std::span<const Operator> string_operators();

}  // namespace headrace::ops
