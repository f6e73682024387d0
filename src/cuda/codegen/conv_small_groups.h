#pragma once

#include <memory>
#include <string>

#include "cuda/codegen/generator.h"
#include "cuda/codegen/source.h"

namespace headrace::cuda {

/// Null unless the step is a convolution that kernels/conv_small_groups.cuh takes.
std::unique_ptr<Generator> small_groups_generator(const ir::Step& step,
                                                  const GeneratorOptions& options);

/// `[filter][tap][channel]`. One whose group is narrower than a chunk has zeros for the other
/// groups of that chunk.
ir::Value filters_in_whole_chunks(const ir::Step& step);

/// The `Im2colSource` of a convolution whose matmuls each read `channels` adjacent channels.
std::string define_im2col(KernelSource& source, const ir::Step& step, int64_t channels);

}  // namespace headrace::cuda
