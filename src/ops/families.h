// The built-in operators. Each family's file holds its formulas and its rows of the table.
#pragma once

#include <span>
#include <string_view>

#include "lower/operators.h"
#include "ops/vocabulary.h"

namespace headrace::ops {

const OperatorTable& builtin_operators();

/// The first result of the operator `name` on a node of another, which is built around it.
Value lower_as(std::string_view name, const Node& node);
/// All its results.
Values lower_all_as(std::string_view name, const Node& node);

std::span<const Operator> activation_operators();
std::span<const Operator> attention_operators();
std::span<const Operator> cast_operators();
std::span<const Operator> convolution_operators();
std::span<const Operator> detection_operators();
std::span<const Operator> einsum_operators();
std::span<const Operator> elementwise_operators();
std::span<const Operator> gather_operators();
std::span<const Operator> generation_operators();
std::span<const Operator> generator_operators();
std::span<const Operator> image_operators();
std::span<const Operator> integer_operators();
std::span<const Operator> linear_attention_operators();
std::span<const Operator> loop_operators();
std::span<const Operator> loss_operators();
std::span<const Operator> matmul_operators();
std::span<const Operator> microsoft_attention_operators();
std::span<const Operator> microsoft_block_quantized_operators();
std::span<const Operator> microsoft_forerunner_operators();
std::span<const Operator> microsoft_fused_operators();
std::span<const Operator> microsoft_group_query_attention_operators();
std::span<const Operator> microsoft_linear_algebra_operators();
std::span<const Operator> microsoft_mixture_of_experts_operators();
std::span<const Operator> microsoft_norm_operators();
std::span<const Operator> microsoft_paged_attention_operators();
std::span<const Operator> microsoft_quantized_operators();
std::span<const Operator> microsoft_rotary_embedding_operators();
std::span<const Operator> microsoft_state_space_operators();
std::span<const Operator> ml_feature_operators();
std::span<const Operator> ml_model_operators();
std::span<const Operator> ml_tree_operators();
std::span<const Operator> ngram_operators();
std::span<const Operator> normalization_operators();
std::span<const Operator> packing_operators();
std::span<const Operator> pooling_operators();
std::span<const Operator> quantization_operators();
std::span<const Operator> random_operators();
std::span<const Operator> recurrent_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> retired_operators();
std::span<const Operator> sampling_operators();
std::span<const Operator> scatter_operators();
std::span<const Operator> selection_operators();
std::span<const Operator> sequence_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> signal_operators();
std::span<const Operator> slice_operators();
std::span<const Operator> string_operators();

}  // namespace headrace::ops
