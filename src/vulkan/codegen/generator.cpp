#include "vulkan/codegen/generator.h"

#include <variant>

#include "base/fail.h"
#include "base/overloaded.h"
#include "vulkan/codegen/families.h"

namespace headrace::vulkan {

// No case catches all, so a new primitive does not compile until it has a kernel.
std::unique_ptr<Generator> make_generator(const ir::Step& step, const GeneratorOptions& options) {
  if (uses_float64(step) && !options.features.float64) {
    fail(ErrorKind::unsupported,
         "{} computes in float64, which this Vulkan device lacks; run the model on another device",
         step.core.origin());
  }
  const Overloaded factory_of{
      [](const ir::Map&) { return map_generator; },
      [](const ir::Concat&) { return concat_generator; },
      [](const ir::Reduce&) { return reduce_generator; },
      [](const ir::Normalize&) { return normalize_generator; },
      [](const ir::Scan&) { return scan_generator; },
      [](const ir::Compact&) { return compact_generator; },
      [](const ir::ArgReduce&) { return arg_reduce_generator; },
      [](const ir::ArgSort&) { return argsort_generator; },
      [](const ir::Append&) { return append_generator; },
      [](const ir::Scatter&) { return scatter_generator; },
      [](const ir::MatMul&) { return matmul_generator; },
      [](const ir::BlockMatMul&) { return matmul_generator; },
      [](const ir::GroupedMatMul&) { return matmul_generator; },
      [](const ir::Distances&) { return matmul_generator; },
      [&](const ir::Conv&) {
        return suits_direct_window(step) ? direct_window_generator : matmul_generator;
      },
      [](const ir::Pool&) { return direct_window_generator; },
      [](const ir::Attention&) { return attention_generator; },
      [](const ir::Resample&) { return resample_generator; },
      [](const ir::Sample&) { return sample_generator; },
      [](const ir::RegionPool&) { return region_pool_generator; },
      [](const ir::Fourier&) { return fourier_generator; },
      [](const ir::Eliminate&) { return eliminate_generator; },
      [](const ir::Recurrent&) { return recurrent_generator; },
      [](const ir::LinearAttention&) { return linear_attention_generator; },
      [](const gpu::NeverAStep auto&) -> GeneratorFactory* { return nullptr; },
  };
  GeneratorFactory* const factory = std::visit(factory_of, step.primitive());
  expect(factory != nullptr, "a step whose primitive computes something");
  return factory(step, options);
}

// The largest whose sides are whole chunks, and whose rows share out a subgroup's lanes.
std::optional<MatrixShape> fragment_shape(const Features& features) {
  const auto is_side = [](int side) { return side == 8 || side == 16; };
  const auto volume = [](const MatrixShape& shape) { return shape.m * shape.n * shape.k; };
  const int lanes = subgroup_size(features);
  std::optional<MatrixShape> best;
  for (const MatrixShape& shape : features.cooperative_matrices) {
    const bool suits = features.float16 && is_side(shape.m) && is_side(shape.n) &&
                       is_side(shape.k) && lanes >= shape.m && lanes <= 4 * shape.m;
    if (suits && (!best || volume(shape) > volume(*best))) best = shape;
  }
  return best;
}

}  // namespace headrace::vulkan
