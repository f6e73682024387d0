#pragma once

#include <string>

#include "cuda/codegen/source.h"

namespace headrace::cuda {

/// Whether each pixel of a convolution's or a pool's input starts on a whole chunk.
bool has_aligned_pixels(const ir::Step& step);

/// Defines the `Geometry` that kernels/window.cuh takes, and returns an expression that makes it.
std::string define_geometry(KernelSource& source, const ir::Step& step);

}  // namespace headrace::cuda
