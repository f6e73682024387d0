#include "ops/families.h"

namespace headrace::ops {

// Never destroyed: threads may outlive `main`.
const OperatorTable& builtin_operators() {
  static const auto* const table = new OperatorTable({
      activation_operators(),
      attention_operators(),
      cast_operators(),
      convolution_operators(),
      detection_operators(),
      einsum_operators(),
      elementwise_operators(),
      gather_operators(),
      generation_operators(),
      generator_operators(),
      image_operators(),
      integer_operators(),
      linear_attention_operators(),
      loop_operators(),
      loss_operators(),
      matmul_operators(),
      microsoft_attention_operators(),
      microsoft_block_quantized_operators(),
      microsoft_forerunner_operators(),
      microsoft_fused_operators(),
      microsoft_group_query_attention_operators(),
      microsoft_linear_algebra_operators(),
      microsoft_mixture_of_experts_operators(),
      microsoft_norm_operators(),
      microsoft_paged_attention_operators(),
      microsoft_quantized_operators(),
      microsoft_rotary_embedding_operators(),
      microsoft_state_space_operators(),
      ml_feature_operators(),
      ml_model_operators(),
      ml_tree_operators(),
      ngram_operators(),
      normalization_operators(),
      packing_operators(),
      pooling_operators(),
      quantization_operators(),
      random_operators(),
      recurrent_operators(),
      reduction_operators(),
      resize_operators(),
      retired_operators(),
      sampling_operators(),
      scatter_operators(),
      selection_operators(),
      sequence_operators(),
      shape_operators(),
      signal_operators(),
      slice_operators(),
      string_operators(),
  });
  return *table;
}

Value lower_as(std::string_view name, const Node& node) { return lower_all_as(name, node).front(); }

Values lower_all_as(std::string_view name, const Node& node) {
  return builtin_operators().rows().at(name)->apply(node);
}

}  // namespace headrace::ops
