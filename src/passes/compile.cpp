#include "passes/compile.h"

#include "passes/passes.h"

namespace headrace::passes {

ir::Program compile(Values outputs, const ir::Target& target, const CompileOptions& options) {
  outputs = gather_before_casting(outputs);
  outputs = recognise_quantized(outputs);
  if (target.multiplies_e4m3) outputs = recognise_float8(outputs);
  if (!target.looks_up_levels) outputs = decode_levels(outputs);
  outputs = recognise_gelu(outputs);
  outputs = recognise_norms(outputs);
  outputs = recognise_attention(outputs);
  outputs = recognise_rope(outputs);
  if (options.precision != DType::f32) outputs = narrow_floats(outputs, options.precision);
  if (options.padding) outputs = skip_padding(outputs, *options.padding);
  outputs = shape_convolutions(outputs, target);
  if (target.pairs_columns) outputs = split_gated_matmuls(outputs);
  outputs = sink_views(outputs, target);
  outputs = widen_late(outputs);
  outputs = fold_requantization_scales(outputs);
  outputs = fold_sign_flips(outputs);
  outputs = merge_matmuls(outputs);
  outputs = repeat_gathers(outputs);
  ir::Program program = schedule(outputs, target);
  if (target.pairs_columns) pair_matmuls(program);
  if (target.inlines_producers) offer_producers(program);
  return program;
}

}  // namespace headrace::passes
