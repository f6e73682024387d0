#pragma once

#include <vector>

#include "cuda/gpu.h"
#include "cuda/sequence.h"

namespace headrace::cuda {

/// A CUDA graph of a sequence's kernels. It is built node by node, never captured, so nothing that
/// another thread does to the GPU can break it. Use it in the GPU's context.
class Graph {
 public:
  Graph(const Gpu& gpu, const Sequence& sequence, Bases bases);

  /// `sequence` has the kernels that the graph was built with. Nodes whose sizes or addresses
  /// differ from the last launch's are patched first.
  void launch(const Sequence& sequence, Bases bases, CUstream stream);

 private:
  Owned<CUgraph> graph_;  ///< Patching names its nodes.
  Owned<CUgraphExec> executable_;
  std::vector<CUgraphNode> nodes_;
  Key identity_;
  std::vector<CUdeviceptr> bases_;
};

}  // namespace headrace::cuda
