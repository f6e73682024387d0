#include "cuda/codegen/generator.h"

#include "base/dtype.h"
#include "base/fail.h"
#include "gpu/source.h"

namespace headrace::cuda {
namespace {

bool is_depthwise(const ir::Step& step) {
  const auto* conv = step.core.as<ir::Conv>();
  if (conv == nullptr || step.multiplies_int8()) return false;
  const ir::Value& weights = step.operands[1].value;
  return weights.is_constant() && weights.dim(-1).is(1) && weights.dim(0).is(conv->groups);
}

}  // namespace

std::unique_ptr<Generator> make_generator(const ir::Step& step, const GeneratorOptions& options) {
  const ir::Value& core = step.core;
  if (core.is<ir::Map>()) return map_generator(step);
  if (core.is<ir::Concat>()) return concat_generator(step);
  if (core.is<ir::Reduce>()) return reduce_generator(step);
  if (core.is<ir::Normalize>()) return normalize_generator(step);
  if (core.is<ir::Pool>() || is_depthwise(step)) return channelwise_generator(step);
  if (core.is<ir::Scan>()) return scan_generator(step);
  if (core.is<ir::ArgSort>()) return argsort_generator(step);
  if (core.is<ir::Scatter>()) return scatter_generator(step, options);
  if (core.is<ir::Attention>()) return attention_generator(step, options);
  if (core.is<ir::Recurrent>()) return recurrent_generator(step, options);
  if (core.is<ir::LinearAttention>()) return linear_attention_generator(step);
  expect(core.is<ir::MatMul>() || core.is<ir::BlockMatMul>() || core.is<ir::Conv>(),
         "a kernel for each primitive");
  if (auto hopper = hopper_product_generator(step, options)) return hopper;
  return product_generator(step, options);
}

bool is_tiled_product(const ir::Step& step) {
  return accumulation_type(step.core.dtype()) == DType::f32 || step.multiplies_int8();
}

bool uses_tensor_cores(DType dtype, const GeneratorOptions& options) {
  if (dtype == DType::f16) return true;
  return options.architecture.compute_capability >= 80 &&
         (dtype == DType::bf16 || (dtype == DType::f32 && options.use_tf32));
}

bool uses_tensor_cores(const ir::Step& product, const GeneratorOptions& options) {
  return product.multiplies_int8() || uses_tensor_cores(product.core.dtype(), options);
}

std::string product_unit(DType dtype, const GeneratorOptions& options) {
  return text("{}<{}>", uses_tensor_cores(dtype, options) ? "TensorCores" : "FloatUnits",
              type_name(dtype));
}

}  // namespace headrace::cuda
