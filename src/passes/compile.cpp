#include "passes/compile.h"

#include "passes/passes.h"

namespace headrace::passes {

ir::Program compile(Values outputs, const Target& target) {
  outputs = recognise_gelu(outputs);
  outputs = recognise_norms(outputs);
  outputs = recognise_attention(outputs);
  outputs = shape_convolutions(outputs, target);
  outputs = sink_views(outputs);
  outputs = merge_products(outputs);
  return schedule(outputs);
}

}  // namespace headrace::passes
