#include "cuda/codegen/generator.h"

#include <utility>
#include <variant>

#include "base/dtype.h"
#include "base/fail.h"
#include "base/overloaded.h"
#include "cuda/codegen/conv_patches.h"
#include "cuda/codegen/conv_small_groups.h"
#include "cuda/codegen/formula_source.h"
#include "cuda/codegen/matmul_plain.h"
#include "cuda/codegen/source.h"
#include "cuda/target.h"
#include "ir/build.h"
#include "ir/quantized.h"

namespace headrace::cuda {
namespace {

/// The lanes among which the tensor cores deal out a row of sums.
constexpr int64_t kLanesPerRow = 4;

bool is_depthwise(const ir::Step& step, const ir::Conv& conv) {
  const ir::Value& weights = step.operands[1].value;
  return !step.multiplies_int8() && weights.is_constant() && weights.dim(-1).is(1) &&
         weights.dim(0).is(conv.groups);
}

/// Whether a matmul is of a type that tensor cores do not take, and is not known to be thin.
bool fills_plain_tiles(const ir::Step& step) {
  constexpr int64_t kThin = 16;
  return !is_tiled_matmul(step) && !provably_at_most(step.core.dim(-1), kThin) &&
         !provably_at_most(step.core.dim(-2), kThin);
}

// A matmul to a few columns waits for memory in any case, and is often a classifier's, whose labels
// TF32 would change.
GeneratorOptions rounding_for(const ir::Step& matmul, GeneratorOptions options) {
  constexpr int64_t kFewColumns = 16;
  if (matmul.core.rank() == 2 && provably_at_most(matmul.core.dim(1), kFewColumns))
    options.use_tf32 = false;
  return options;
}

std::unique_ptr<Generator> matmul_generator(const ir::Step& step, const GeneratorOptions& options) {
  if (auto hopper = hopper_matmul_generator(step, options)) return hopper;
  return mma_matmul_generator(step, options);
}

}  // namespace

// The sums of float8 are no more exact than those of TF32.
ir::Target target_for(const GeneratorOptions& options) {
  ir::Target target = kTarget;
  target.multiplies_e4m3 = options.architecture.compute_capability >= kAda && options.use_tf32;
  return target;
}

// No case catches all, so a new primitive does not compile until it has a kernel.
std::unique_ptr<Generator> make_generator(const ir::Step& step, const GeneratorOptions& options) {
  const Overloaded generator_of{
      [&](const ir::Map&) { return map_generator(step); },
      [&](const ir::Concat&) { return concat_generator(step); },
      [&](const ir::Reduce&) { return reduce_generator(step); },
      [&](const ir::Normalize&) { return normalize_generator(step); },
      [&](const ir::Scan&) { return scan_generator(step); },
      [&](const ir::ArgReduce&) { return arg_reduce_generator(step); },
      [&](const ir::Compact&) { return compact_generator(step); },
      [&](const ir::Resample&) { return resample_generator(step); },
      [&](const ir::Sample&) { return sample_generator(step); },
      [&](const ir::RegionPool&) { return region_pool_generator(step); },
      [&](const ir::Fourier&) { return fourier_generator(step); },
      [&](const ir::Distances&) { return plain_matmul_generator(step, options); },
      [&](const ir::Eliminate&) { return eliminate_generator(step); },
      [&](const ir::ArgSort&) { return argsort_generator(step); },
      [&](const ir::Scatter&) { return scatter_generator(step, options); },
      [&](const ir::Append&) { return append_generator(step, options); },
      [&](const ir::MatMul&) {
        if (step.multiplies_e4m3()) return matmul_generator(step, options);
        if (auto tiny = tiny_matmul_generator(step)) return tiny;
        if (fills_plain_tiles(step)) return plain_matmul_generator(step, options);
        const GeneratorOptions own = rounding_for(step, options);
        return with_deep_split(step, own, matmul_generator(step, own));
      },
      [&](const ir::BlockMatMul&) { return matmul_generator(step, options); },
      [&](const ir::Conv& conv) {
        if (is_depthwise(step, conv)) return channelwise_generator(step);
        if (auto bundled = small_groups_generator(step, options))
          return with_patches(step, options, std::move(bundled));
        if (auto grouped = grouped_generator(step)) return grouped;
        return with_patches(step, options, matmul_generator(step, options));
      },
      [&](const ir::Pool&) { return channelwise_generator(step); },
      [&](const ir::Attention&) { return attention_generator(step, options); },
      [&](const ir::Recurrent&) { return recurrent_generator(step, options); },
      [&](const ir::GroupedMatMul&) { return grouped_matmul_generator(step, options); },
      [&](const ir::LinearAttention&) { return linear_attention_generator(step); },
      [](const NeverAStep auto&) { return std::unique_ptr<Generator>(); },
  };
  std::unique_ptr<Generator> generator = std::visit(generator_of, step.primitive());
  expect(generator != nullptr, "a step whose primitive computes something");
  return generator;
}

bool is_tiled_matmul(const ir::Step& step) {
  return accumulation_type(step.core.dtype()) == DType::f32 || step.multiplies_int8();
}

bool uses_tensor_cores(DType dtype, const GeneratorOptions& options) {
  if (dtype == DType::f16) return true;
  return options.architecture.compute_capability >= kAmpere &&
         (dtype == DType::bf16 || (dtype == DType::f32 && options.use_tf32));
}

bool uses_tensor_cores(const ir::Step& matmul, const GeneratorOptions& options) {
  return matmul.multiplies_int8() || uses_tensor_cores(matmul.core.dtype(), options);
}

std::string operand_type(const ir::Step& matmul) {
  return matmul.multiplies_e4m3() ? "e4m3" : type_name(matmul.operands[0].dtype());
}

std::string mma_unit(DType dtype, const GeneratorOptions& options) {
  return text("{}<{}>", uses_tensor_cores(dtype, options) ? "TensorCores" : "FloatUnits",
              type_name(dtype));
}

// A network's first convolution is a small part of the work, and every later layer amplifies its
// rounding, so it is spared TF32's.
std::string mma_unit(const ir::Step& matmul, const GeneratorOptions& options) {
  constexpr int kMostImageChannels = 4;
  const DType dtype = matmul.operands[0].dtype();
  if (dtype == DType::u8) return text("TensorCores<{}>", operand_type(matmul));
  const auto* conv = matmul.core.as<ir::Conv>();
  const bool is_first_layer = conv != nullptr && conv->groups == 1 &&
                              provably_at_most(matmul.core.input(1).dim(-1), kMostImageChannels);
  const bool uses_3xtf32 =
      is_first_layer && dtype == DType::f32 && uses_tensor_cores(dtype, options);
  return uses_3xtf32 ? "TensorCores3xTf32<f32>" : mma_unit(dtype, options);
}

int64_t feeding_span(DType dtype) { return kLanesPerRow * full_width(dtype); }

ir::Value in_feeding_order(const ir::Value& lines) {
  const int64_t span = feeding_span(lines.dtype());
  const ir::Value whole = padded_to_multiple(lines, 0, span);
  const Shape pairs{floor_div(whole.dim(0), span), kLanesPerRow, span / kLanesPerRow / 2,
                    whole.dim(1) * 2};
  return reshape(permute(reshape(whole, pairs), {0, 2, 1, 3}), whole.shape());
}

}  // namespace headrace::cuda
