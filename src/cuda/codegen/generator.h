// CUDA's generators, one for each family of kernels.
#pragma once

#include <memory>
#include <vector>

#include "gpu/generator.h"

namespace headrace::cuda {

using namespace gpu;

/// `kTarget`, with what only some GPUs have.
ir::Target target_for(const GeneratorOptions& options);

/// `step` outlives the result.
std::unique_ptr<Generator> make_generator(const ir::Step& step, const GeneratorOptions& options);

// The families.
std::unique_ptr<Generator> map_generator(const ir::Step& step);
std::unique_ptr<Generator> concat_generator(const ir::Step& step);
std::unique_ptr<Generator> reduce_generator(const ir::Step& step);
std::unique_ptr<Generator> normalize_generator(const ir::Step& step);
std::unique_ptr<Generator> channelwise_generator(const ir::Step& step);
std::unique_ptr<Generator> scan_generator(const ir::Step& step);
std::unique_ptr<Generator> arg_reduce_generator(const ir::Step& step);
std::unique_ptr<Generator> compact_generator(const ir::Step& step);
std::unique_ptr<Generator> resample_generator(const ir::Step& step);
std::unique_ptr<Generator> sample_generator(const ir::Step& step);
std::unique_ptr<Generator> region_pool_generator(const ir::Step& step);
std::unique_ptr<Generator> fourier_generator(const ir::Step& step);
std::unique_ptr<Generator> eliminate_generator(const ir::Step& step);
/// Null unless the step is a convolution in small groups.
std::unique_ptr<Generator> grouped_generator(const ir::Step& step);
std::unique_ptr<Generator> argsort_generator(const ir::Step& step);
std::unique_ptr<Generator> scatter_generator(const ir::Step& step, const GeneratorOptions& options);
std::unique_ptr<Generator> append_generator(const ir::Step& step, const GeneratorOptions& options);
std::unique_ptr<Generator> attention_generator(const ir::Step& step,
                                               const GeneratorOptions& options);
std::unique_ptr<Generator> recurrent_generator(const ir::Step& step,
                                               const GeneratorOptions& options);
std::unique_ptr<Generator> linear_attention_generator(const ir::Step& step);
std::unique_ptr<Generator> mma_matmul_generator(const ir::Step& step,
                                                const GeneratorOptions& options);
std::unique_ptr<Generator> grouped_matmul_generator(const ir::Step& step,
                                                    const GeneratorOptions& options);
/// Null unless the GPU is a Hopper and the step suits its TMA.
std::unique_ptr<Generator> hopper_matmul_generator(const ir::Step& step,
                                                   const GeneratorOptions& options);

/// The columns that `column_fed_at`, in kernels/matmul_epilogue.cuh, shuffles among themselves.
int64_t feeding_span(DType dtype);
/// `[N][K]` in that order, with N padded to whole spans.
ir::Value in_feeding_order(const ir::Value& lines);

/// Constant weights as `[N][K]`, perhaps padded.
struct WeightLines {
  ir::Value lines;
  bool in_feeding_order;  ///< See `column_fed_at` in kernels/matmul_epilogue.cuh.
};

/// `tiled`, with GEMV variants added if the step suits them. They share its weights.
std::unique_ptr<Generator> with_gemv(const ir::Step& step, WeightLines weights,
                                     std::unique_ptr<Generator> tiled);

/// With few rows, weights of this size cost the time of reading them. Smaller ones cost latency.
inline constexpr int64_t kLeastStreamedBytes = 8 << 20;

// Compute capabilities.

inline constexpr int kAmpere = 80;
inline constexpr int kAda = 89;
inline constexpr int kHopper = 90;

inline constexpr int kWarpThreads = 32;
inline constexpr int kWarpgroupThreads = 4 * kWarpThreads;

/// Threads in a block of the kernels that give each thread its own elements.
inline constexpr int kBlockThreads = 256;

/// What a thread of a matmul copies at once.
inline constexpr int kChunkBytes = 16;
inline int chunk_elements(DType dtype) { return static_cast<int>(kChunkBytes / size_of(dtype)); }

/// How much of K a tile in shared memory holds. One step of a matmul's main loop consumes it.
inline constexpr int kStepBytes = 128;

/// Tiles that TMA writes or wgmma reads are aligned to their swizzle pattern.
inline constexpr int kSwizzleAlignmentBytes = 1024;

/// Whether a matmul or a convolution sums in float32 or multiplies int8, as the fast kernels do.
bool is_tiled_matmul(const ir::Step& step);

bool uses_tensor_cores(DType dtype, const GeneratorOptions& options);
bool uses_tensor_cores(const ir::Step& matmul, const GeneratorOptions& options);

/// The kernels' name for the type of a matmul's operands.
std::string operand_type(const ir::Step& matmul);

/// The kernels' name for what multiplies fragments of `dtype`.
std::string mma_unit(DType dtype, const GeneratorOptions& options);
std::string mma_unit(const ir::Step& matmul, const GeneratorOptions& options);

}  // namespace headrace::cuda
