// From a step to its kernels. A step may have several variants, of which the sizes of a call
// choose one; each variant is right for all sizes unless its generator says otherwise.
// Variant 0 always exists, and reads the same constants as those usually chosen.
#pragma once

#include <memory>
#include <vector>

#include "gpu/recipe.h"
#include "plan/backend.h"

namespace headrace::cuda {

using namespace gpu;

struct GeneratorOptions {
  Architecture architecture;
  bool use_tf32 = true;
  bool deterministic = false;
};

class Generator : public plan::Interface {
 public:
  virtual int choose_variant(const plan::PlannedStep& /*planned*/) const { return 0; }

  /// The variants that are right for these sizes, for tests and for tuning the choice.
  virtual std::vector<int> candidates(const plan::PlannedStep& planned) const {
    return {choose_variant(planned)};
  }

  /// The kernels to launch, in order. `wide_index` is for tensors of 2^31 elements or more.
  virtual std::vector<Recipe> generate(int variant, bool wide_index) const = 0;
};

/// `step` outlives the result.
std::unique_ptr<Generator> make_generator(const ir::Step& step, const GeneratorOptions& options);

// The families.
std::unique_ptr<Generator> map_generator(const ir::Step& step);
std::unique_ptr<Generator> concat_generator(const ir::Step& step);
std::unique_ptr<Generator> reduce_generator(const ir::Step& step);
std::unique_ptr<Generator> normalize_generator(const ir::Step& step);
std::unique_ptr<Generator> channelwise_generator(const ir::Step& step);
std::unique_ptr<Generator> scan_generator(const ir::Step& step);
std::unique_ptr<Generator> argsort_generator(const ir::Step& step);
std::unique_ptr<Generator> scatter_generator(const ir::Step& step, const GeneratorOptions& options);
std::unique_ptr<Generator> attention_generator(const ir::Step& step,
                                               const GeneratorOptions& options);
std::unique_ptr<Generator> recurrent_generator(const ir::Step& step,
                                               const GeneratorOptions& options);
std::unique_ptr<Generator> linear_attention_generator(const ir::Step& step);
std::unique_ptr<Generator> product_generator(const ir::Step& step, const GeneratorOptions& options);
/// Null unless the GPU is a Hopper and the step suits its copy engine.
std::unique_ptr<Generator> hopper_product_generator(const ir::Step& step,
                                                    const GeneratorOptions& options);

/// Constant weights as `[column][depth]`, perhaps padded.
struct WeightLines {
  ir::Value lines;
  bool in_feeding_order;  ///< See `column_fed_at` in kernels/matmul_epilogue.cuh.
};

/// `tiled`, with variants for a few rows added if the step suits them. They share its weights.
std::unique_ptr<Generator> with_few_rows(const ir::Step& step, WeightLines weights,
                                         std::unique_ptr<Generator> tiled);

/// Threads in a block of the kernels that give each thread its own elements.
inline constexpr int kBlockThreads = 256;

/// How many elements fill the 16 bytes that products copy at once.
inline int chunk_elements(DType dtype) { return static_cast<int>(16 / size_of(dtype)); }

/// Whether a product or a convolution sums in float32 or multiplies bytes, as the fast kernels do.
bool is_tiled_product(const ir::Step& step);

bool uses_tensor_cores(DType dtype, const GeneratorOptions& options);
bool uses_tensor_cores(const ir::Step& product, const GeneratorOptions& options);

/// The kernels' name for what multiplies fragments of `dtype`.
std::string product_unit(DType dtype, const GeneratorOptions& options);

}  // namespace headrace::cuda
