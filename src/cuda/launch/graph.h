#pragma once

#include <span>
#include <vector>

#include "cuda/driver/gpu.h"
#include "cuda/launch/launch.h"

namespace headrace::cuda {

/// A Sequence as CUDA graphs. They are built node by node, not captured, so nothing that another
/// thread does can break one. It serves every Sequence with the same kernels, by patching nodes.
class Graph {
 public:
  /// One that `is_often_patched` is cut in pieces, so that the GPU runs the first while the host
  /// patches the others.
  Graph(const Gpu& gpu, const gpu::Sequence& sequence, gpu::Bases bases, Dependency dependency,
        bool is_often_patched);

  void launch(const gpu::Sequence& sequence, gpu::Bases bases, CUstream stream);

 private:
  struct Piece {
    size_t end;  ///< Its last launch is the one before this.
    Owned<CUgraph> graph;
    Owned<CUgraphExec> executable;
  };

  /// With what it now holds.
  struct KernelNode {
    CUgraphNode handle = nullptr;
    unsigned blocks = 0;
    std::vector<int64_t> words;
  };

  void add_piece(const Gpu& gpu, const gpu::Sequence& sequence, size_t end, Dependency dependency);
  void patch(const Piece& piece, const gpu::Sequence& sequence, size_t index, gpu::Bases bases);

  std::shared_ptr<const void> code_;
  std::vector<Piece> pieces_;
  std::vector<KernelNode> nodes_;
  std::vector<int64_t> spare_words_;
  // Of the last launch.
  Key identity_;
  std::vector<gpu::Address> bases_;
};

}  // namespace headrace::cuda
