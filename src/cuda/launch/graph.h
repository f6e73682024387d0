#pragma once

#include <span>
#include <vector>

#include "cuda/driver/gpu.h"
#include "cuda/launch/sequence.h"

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

  /// With what it now holds.
  struct Node {
    CUgraphNode handle = nullptr;
    unsigned blocks = 0;
    std::vector<int64_t> words;
  };

  void add_piece(const Gpu& gpu, const Sequence& sequence, size_t end);
  void patch(const Piece& piece, const Sequence& sequence, size_t index, Bases bases);

  std::vector<Piece> pieces_;
  std::vector<Node> nodes_;
  std::vector<int64_t> spare_words_;
  // Of the last launch.
  Key identity_;
  std::vector<CUdeviceptr> bases_;
};

}  // namespace headrace::cuda
