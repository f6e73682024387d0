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

Graph::Graph(const Gpu& gpu, const Sequence& sequence, Bases bases)
    : identity_(sequence.identity), bases_(bases.begin(), bases.end()) {
  const Driver& api = driver();
  CUgraph graph = nullptr;
  check(api.cuGraphCreate(&graph, 0), "create a graph");
  graph_ = gpu.own(graph, api.cuGraphDestroy);

  CUgraphEdgeData edge{};
  if (sequence.overlaps) {
    edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  }
  for (size_t i = 0; i < sequence.launches.size(); ++i) {
    Parameter parameter(sequence.launches[i], bases);
    const CUDA_KERNEL_NODE_PARAMS description = node_of(sequence.launches[i], parameter);
    const Sequence::Position& position = sequence.positions[i];
    std::vector<CUgraphNode> waits;
    for (const int other : position.waits) waits.push_back(nodes_[other]);
    CUgraphNode node = nullptr;
    check(api.cuGraphAddKernelNode(&node, graph, waits.data(), waits.size(), &description),
          "add to a graph");
    if (position.previous >= 0) {
      check(api.cuGraphAddDependencies_v2(graph, &nodes_[position.previous], &node, &edge, 1),
            "order a graph");
    }
    nodes_.push_back(node);
  }
  CUgraphExec executable = nullptr;
  check(api.cuGraphInstantiate(&executable, graph, 0), "instantiate a graph");
  executable_ = gpu.own(executable, api.cuGraphExecDestroy);
}

void Graph::launch(const Sequence& sequence, Bases bases, CUstream stream) {
  // Cleared meanwhile, so that a failure part of the way leaves every node to be patched.
  const bool same_sizes = std::exchange(identity_, {}) == sequence.identity;
  if (!same_sizes || !std::ranges::equal(bases_, bases)) {
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const Launch& launch = sequence.launches[i];
      if (same_sizes && !launch.moves(bases_, bases)) continue;
      Parameter parameter(launch, bases);
      const CUDA_KERNEL_NODE_PARAMS description = node_of(launch, parameter);
      check(driver().cuGraphExecKernelNodeSetParams(executable_.get(), nodes_[i], &description),
            "update a graph");
    }
    bases_.assign(bases.begin(), bases.end());
  }
  identity_ = sequence.identity;
  check(driver().cuGraphLaunch(executable_.get(), stream), "launch a graph");
}

}  // namespace headrace::cuda
