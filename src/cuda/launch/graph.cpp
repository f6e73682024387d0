#include "cuda/launch/graph.h"

#include <algorithm>
#include <utility>

namespace headrace::cuda {
namespace {

CUDA_KERNEL_NODE_PARAMS node_of(const Launch& launch, Parameter& parameter) {
  const Kernel& kernel = *launch.kernel;
  return {kernel.function,     launch.blocks,    1,       1,       kernel.threads, 1, 1,
          kernel.shared_bytes, parameter.list(), nullptr, nullptr, nullptr};
}

}  // namespace

Graph::Graph(const Gpu& gpu, const Sequence& sequence, Bases bases, bool is_often_patched)
    : identity_(sequence.identity),

      bases_(bases.begin(), bases.end()) {
  // Each piece runs for about as long as the next takes to patch.
  constexpr size_t kFirstPiece = 8, kGrowth = 4;
  const size_t count = sequence.launches.size();
  for (size_t end = kFirstPiece; is_often_patched && 2 * end < count; end *= kGrowth)
    add_piece(gpu, sequence, end);
  add_piece(gpu, sequence, count);
}

void Graph::add_piece(const Gpu& gpu, const Sequence& sequence, size_t end) {
  const Driver& api = driver();
  CUgraph graph = nullptr;
  check(api.cuGraphCreate(&graph, 0), "create a graph");
  Piece piece{end, gpu.own(graph, api.cuGraphDestroy), {}};

  CUgraphEdgeData edge{};
  if (sequence.overlaps) {
    edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  }
  const auto begin = static_cast<int>(nodes_.size());  // The stream puts it after earlier pieces.
  for (size_t i = begin; i < end; ++i) {
    const Launch& launch = sequence.launches[i];
    Node node{nullptr, launch.blocks, {}};
    sequence.fill(i, bases_, node.words);
    Parameter parameter(*launch.kernel, node.words);
    const CUDA_KERNEL_NODE_PARAMS description = node_of(launch, parameter);
    const Sequence::Position& position = sequence.positions[i];
    std::vector<CUgraphNode> waits;
    for (const int other : position.waits) {
      if (other >= begin) waits.push_back(nodes_[other].handle);
    }
    check(api.cuGraphAddKernelNode(&node.handle, graph, waits.data(), waits.size(), &description),
          "add to a graph");
    if (position.previous >= begin) {
      check(api.cuGraphAddDependencies_v2(graph, &nodes_[position.previous].handle, &node.handle,
                                          &edge, 1),
            "order a graph");
    }
    nodes_.push_back(std::move(node));
  }
  CUgraphExec executable = nullptr;
  check(api.cuGraphInstantiate(&executable, graph, 0), "instantiate a graph");
  piece.executable = gpu.own(executable, api.cuGraphExecDestroy);
  pieces_.push_back(std::move(piece));
}

void Graph::launch(const Sequence& sequence, Bases bases, CUstream stream) {
  // Cleared meanwhile, so that a failure part of the way leaves every node to be looked at.
  const bool is_repeat =
      std::exchange(identity_, {}) == sequence.identity && std::ranges::equal(bases_, bases);
  size_t index = 0;
  for (const Piece& piece : pieces_) {
    for (; !is_repeat && index < piece.end; ++index) patch(piece, sequence, index, bases);
    check(driver().cuGraphLaunch(piece.executable.get(), stream), "launch a graph");
  }
  bases_.assign(bases.begin(), bases.end());
  identity_ = sequence.identity;
}

void Graph::patch(const Piece& piece, const Sequence& sequence, size_t index, Bases bases) {
  const Launch& launch = sequence.launches[index];
  Node& node = nodes_[index];
  sequence.fill(index, bases, spare_words_);
  if (launch.blocks == node.blocks && spare_words_ == node.words) return;
  Parameter parameter(*launch.kernel, spare_words_);
  const CUDA_KERNEL_NODE_PARAMS description = node_of(launch, parameter);
  check(driver().cuGraphExecKernelNodeSetParams(piece.executable.get(), node.handle, &description),
        "update a graph");
  node.blocks = launch.blocks;
  node.words.swap(spare_words_);
}

}  // namespace headrace::cuda
