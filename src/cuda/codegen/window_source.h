#pragma once

#include <string>

#include "gpu/source.h"

namespace headrace::cuda {

/// The window of a convolution or a pool.
const ir::Window& window_of(const ir::Step& step);

/// The distance between the pixels of its input.
Dim pixel_stride(const ir::Step& step);

/// Whether each starts on a whole chunk.
bool has_aligned_pixels(const ir::Step& step);

/// Defines the `Geometry` that kernels/window.cuh takes, and returns an expression that makes it.
std::string define_geometry(gpu::KernelSource& source, const ir::Step& step);

}  // namespace headrace::cuda
