#include "cuda/graph.h"

#include <algorithm>
#include <utility>

namespace headrace::cuda {
namespace {

CUDA_KERNEL_NODE_PARAMS node_of(const Launch& launch, Parameter& parameter) {
  return {launch.function,     launch.blocks,    1,       1,       launch.threads, 1, 1,
          launch.shared_bytes, parameter.list(), nullptr, nullptr, nullptr};
}

}  // namespace

Graph::Graph(const Gpu& gpu, const Sequence& sequence, Bases bases, bool is_often_patched)
    : identity_(sequence.identity),
      launches_(sequence.launches),
      bases_(bases.begin(), bases.end()) {
  // Each piece runs for about as long as the next takes to patch.
  const size_t kFirstPiece = getenv("XP_FIRST") ? atoi(getenv("XP_FIRST")) : 8,
               kGrowth = getenv("XP_GROW") ? atoi(getenv("XP_GROW")) : 4;
  const size_t count = launches_.size();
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
    Parameter parameter(launches_[i], bases_);
    const CUDA_KERNEL_NODE_PARAMS description = node_of(launches_[i], parameter);
    const Sequence::Position& position = sequence.positions[i];
    std::vector<CUgraphNode> waits;
    for (const int other : position.waits) {
      if (other >= begin) waits.push_back(nodes_[other]);
    }
    CUgraphNode node = nullptr;
    check(api.cuGraphAddKernelNode(&node, graph, waits.data(), waits.size(), &description),
          "add to a graph");
    if (position.previous >= begin) {
      check(api.cuGraphAddDependencies_v2(graph, &nodes_[position.previous], &node, &edge, 1),
            "order a graph");
    }
    nodes_.push_back(node);
  }
  CUgraphExec executable = nullptr;
  check(api.cuGraphInstantiate(&executable, graph, 0), "instantiate a graph");
  piece.executable = gpu.own(executable, api.cuGraphExecDestroy);
  pieces_.push_back(std::move(piece));
}

void Graph::launch(const Sequence& sequence, Bases bases, CUstream stream) {
  // Cleared meanwhile, so that a failure part of the way leaves every node to be patched.
  const Key held = std::exchange(identity_, {});
  const bool same_sizes = held == sequence.identity, same_bases = std::ranges::equal(bases_, bases);
  size_t node = 0;
  for (const Piece& piece : pieces_) {
    for (; node < piece.end && !(same_sizes && same_bases); ++node) {
      const Launch& launch = sequence.launches[node];
      const bool is_alike = same_sizes || (held != Key{} && launch == launches_[node]);
      if (!is_alike || launch.moves(bases_, bases)) patch(piece, node, launch, bases);
    }
    check(driver().cuGraphLaunch(piece.executable.get(), stream), "launch a graph");
  }
  bases_.assign(bases.begin(), bases.end());
  identity_ = sequence.identity;
}

void Graph::patch(const Piece& piece, size_t node, const Launch& launch, Bases bases) {
  Parameter parameter(launch, bases);
  const CUDA_KERNEL_NODE_PARAMS description = node_of(launch, parameter);
  check(driver().cuGraphExecKernelNodeSetParams(piece.executable.get(), nodes_[node], &description),
        "update a graph");
  launches_[node] = launch;
}

}  // namespace headrace::cuda
