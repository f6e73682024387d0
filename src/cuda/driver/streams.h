// Questions about streams, and order between them. Ask in the GPU's context.
#pragma once

#include <memory>

#include "cuda/driver/gpu.h"

namespace headrace::cuda {

/// A stream as it was when a call began.
struct StreamInfo : gpu::StreamIdentity {
  CUgraph captured_graph = nullptr;
};

/// Throws if `stream` belongs to another context, or its capture is already broken.
StreamInfo inspect_stream(const Gpu& gpu, CUstream stream);

/// Makes later work on `stream` wait for that now on the legacy default stream, where PyTorch, CuPy
/// and plain CUDA put theirs unless told otherwise. `event` is overwritten.
void follow_default_stream(CUstream stream, CUevent event);

/// Keeps `object` until the graph being captured, and all that is made from it, is destroyed.
void keep_with_graph(CUgraph graph, std::shared_ptr<const void> object);

}  // namespace headrace::cuda
