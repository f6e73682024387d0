#pragma once

#include <span>
#include <vector>

#include "cuda/gpu.h"
#include "cuda/sequence.h"

namespace headrace::cuda {

/// A Sequence as CUDA graphs. They are built node by node, not captured, so nothing that another
/// thread does can break one. It serves every Sequence with the same kernels, by patching nodes.
class Graph {
 public:
  /// One that `is_often_patched` is cut in pieces, so that the GPU runs the first while the host
  /// patches the others.
  Graph(const Gpu& gpu, const Sequence& sequence, Bases bases, bool is_often_patched);

  void launch(const Sequence& sequence, Bases bases, CUstream stream);

 private:
  struct Piece {
    size_t end;  ///< Its last launch is the one before this.
    Owned<CUgraph> graph;
    Owned<CUgraphExec> executable;
  };

  void add_piece(const Gpu& gpu, const Sequence& sequence, size_t end);
  void patch(const Piece& piece, size_t node, const Launch& launch, Bases bases);

  std::vector<Piece> pieces_;
  std::vector<CUgraphNode> nodes_;
  // What the nodes now hold.
  Key identity_;
  std::vector<Launch> launches_;
  std::vector<CUdeviceptr> bases_;
};

}  // namespace headrace::cuda
