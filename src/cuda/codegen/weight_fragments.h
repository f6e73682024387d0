// Block-quantized weights in the order that kernels/weight_fragments.cuh decodes.
#pragma once

#include <string>

#include "cuda/codegen/generator.h"
#include "cuda/codegen/source.h"

namespace headrace::cuda {

inline constexpr int64_t kFragmentColumns = 16;
inline constexpr int64_t kFragmentStepK = 64;

/// Whether a `BlockMatMul` keeps its weights so. All its variants then read that one form.
bool suits_weight_fragments(const ir::Step& step, const GeneratorOptions& options);

/// What a lane holds of one step: its quantized values, scales and zero points.
int fragment_bytes_per_lane(const ir::Step& step);

std::string define_weight_fragments(KernelSource& source, const ir::Step& step);

}  // namespace headrace::cuda
