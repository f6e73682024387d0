// CUDA's generators, one for each family of kernels.
#pragma once

#include <memory>
#include <vector>

#include "gpu/generator.h"

namespace headrace::cuda {

using namespace gpu;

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
/// Null unless the GPU is a Hopper and the step suits its TMA.
std::unique_ptr<Generator> hopper_product_generator(const ir::Step& step,
                                                    const GeneratorOptions& options);

/// Constant weights as `[N][K]`, perhaps padded.
struct WeightLines {
  ir::Value lines;
  bool in_feeding_order;  ///< See `column_fed_at` in kernels/matmul_epilogue.cuh.
};

/// `tiled`, with GEMV variants added if the step suits them. They share its weights.
std::unique_ptr<Generator> with_few_rows(const ir::Step& step, WeightLines weights,
                                         std::unique_ptr<Generator> tiled);

/// Threads in a block of the kernels that give each thread its own elements.
inline constexpr int kBlockThreads = 256;

/// How many elements fill the 16 bytes that matmuls copy at once.
inline int chunk_elements(DType dtype) { return static_cast<int>(16 / size_of(dtype)); }

/// Whether a matmul or a convolution sums in float32 or multiplies int8, as the fast kernels do.
bool is_tiled_product(const ir::Step& step);

bool uses_tensor_cores(DType dtype, const GeneratorOptions& options);
bool uses_tensor_cores(const ir::Step& product, const GeneratorOptions& options);

/// The kernels' name for what multiplies fragments of `dtype`.
std::string product_unit(DType dtype, const GeneratorOptions& options);

}  // namespace headrace::cuda
