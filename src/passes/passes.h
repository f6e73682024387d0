// The passes, in the order that they run. Each maps a graph's outputs to equal ones.
#pragma once

#include "ir/program.h"
#include "passes/compile.h"
#include "passes/rewrite.h"

namespace headrace::passes {

/// Moves a cast from the data of a gather, which must be stored, to its result, where it fuses.
/// Exporters cast and then index a mask.
Values gather_before_casting(const Values& outputs);

/// Finds matmuls and convolutions with dequantized constant weights. If the input is dequantized
/// too, they multiply the integers; otherwise a matmul keeps its weights block-quantized.
Values recognise_quantized(const Values& outputs);

/// Multiplies the encodings, where both an input and constant weights are dequantized from float8.
Values recognise_float8(const Values& outputs);

/// Turns block-quantized weights that pick among levels into floats.
Values decode_levels(const Values& outputs);

/// Finds GELU in its erf and tanh forms, however the products are grouped.
Values recognise_gelu(const Values& outputs);

/// Finds softmax, layer norm and RMS norm written out as reductions.
Values recognise_norms(const Values& outputs);

Values recognise_attention(const Values& outputs);

/// Finds RoPE, which exporters write with a concatenation, and makes it one map.
Values recognise_rope(const Values& outputs);

/// Moves float32 matmuls to `half`, and with them the values that follow from their results. Its
/// outputs are only near the old ones.
Values narrow_floats(const Values& outputs, DType half);

/// Computes only the real tokens of a padded batch. Its outputs differ at the padded ones.
Values skip_padding(const Values& outputs, const Padding& padding);

/// Turns convolutions whose windows do not overlap into matmuls, splits dilated ones into phases
/// where that pays, and pads the channels of the others as the target asks.
Values shape_convolutions(const Values& outputs, const ir::Target& target);

/// Moves permutes and reshapes past element-wise work. Convolutions are lowered as NHWC
/// between two permutes, which then meet and cancel; and maps end up beside what they can fuse
/// with.
Values sink_views(const Values& outputs, const ir::Target& target);

/// Moves a cast to float32 past the views between it and a reduction or a norm, in whose prologue
/// it then fuses. What is stored is half as large.
Values widen_late(const Values& outputs);

/// Where int8 matmuls' sums are scaled and then quantized, divides the constants and not every sum.
Values fold_requantization_scales(const Values& outputs);

/// Quantizes straight to uint8, where int8 would only be turned into that for a matmul.
Values fold_sign_flips(const Values& outputs);

/// Makes two matmuls of one whose halves are a gate and what it gates, so that `pair_matmuls` can
/// join them with the gate in their epilogue.
Values split_gated_matmuls(const Values& outputs);

/// Makes one matmul of those that share their input, as the Q, K and V projections do.
Values merge_matmuls(const Values& outputs);

/// Lets a gather of rows that is broadcast, as position embeddings are over a batch, be repeated
/// inside the step that reads it. That costs no more than reading a stored copy.
Values repeat_gathers(const Values& outputs);

/// Groups values into steps and resolves views into strides.
ir::Program schedule(const Values& outputs, const ir::Target& target);

/// Makes one step of two matmuls that share their input and meet in an epilogue, as the gate and up
/// projections of an MLP do. Their columns then alternate, and the gate is never stored.
void pair_matmuls(ir::Program& program);

/// Fills in `Step::producers`: the norm before a projection, and the element-wise work, such as
/// RoPE, that gives an attention its queries and new keys. No step may be added or removed later.
void offer_producers(ir::Program& program);

}  // namespace headrace::passes
