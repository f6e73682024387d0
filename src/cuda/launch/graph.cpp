#include "cuda/launch/graph.h"

#include <algorithm>
#include <utility>

namespace headrace::cuda {
namespace {

CUDA_KERNEL_NODE_PARAMS node_of(const gpu::KernelLaunch& launch, KernelParameter& parameter) {
  const gpu::Kernel& kernel = *launch.kernel;
  CUDA_KERNEL_NODE_PARAMS node{};
  node.func = function_of(kernel);
  node.gridDimX = launch.blocks;
  node.gridDimY = 1;
  node.gridDimZ = 1;
  node.blockDimX = kernel.threads;
  node.blockDimY = 1;
  node.blockDimZ = 1;
  node.sharedMemBytes = kernel.shared_bytes;
  node.kernelParams = parameter.list();
  return node;
}

}  // namespace

Graph::Graph(const Gpu& gpu, const gpu::Sequence& sequence, gpu::Bases bases, Dependency dependency,
             bool is_often_patched)
    : code_(sequence.code), identity_(sequence.identity), bases_(bases.begin(), bases.end()) {
  // Each piece runs for about as long as the next takes to patch.
  constexpr size_t kFirstPieceLaunches = 8;
  constexpr size_t kGrowthFactor = 4;
  const size_t count = sequence.launches.size();
  if (is_often_patched) {
    for (size_t end = kFirstPieceLaunches; 2 * end < count; end *= kGrowthFactor)
      add_piece(gpu, sequence, end, dependency);
  }
  add_piece(gpu, sequence, count, dependency);
}

void Graph::add_piece(const Gpu& gpu, const gpu::Sequence& sequence, size_t end,
                      Dependency dependency) {
  const Driver& api = driver();
  CUgraph graph = nullptr;
  check(api.cuGraphCreate(&graph, 0), "create a graph");
  Piece piece{end, gpu.own(graph, api.cuGraphDestroy), {}};

  CUgraphEdgeData edge{};
  if (dependency == Dependency::programmatic) {
    edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  }
  const auto begin = static_cast<int>(nodes_.size());  // The stream puts it after earlier pieces.
  for (size_t i = begin; i < end; ++i) {
    const gpu::KernelLaunch& launch = sequence.launches[i];
    KernelNode node{nullptr, launch.blocks, {}};
    sequence.fill(i, bases_, node.words);
    KernelParameter parameter(*launch.kernel, node.words);
    const CUDA_KERNEL_NODE_PARAMS description = node_of(launch, parameter);
    const gpu::LaunchPosition& position = sequence.positions[i];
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

void Graph::launch(const gpu::Sequence& sequence, gpu::Bases bases, CUstream stream) {
  const bool is_repeat = identity_ == sequence.identity && std::ranges::equal(bases_, bases);
  // Cleared meanwhile, so that a failure part of the way leaves every node to be looked at.
  identity_ = {};
  size_t begin = 0;
  for (const Piece& piece : pieces_) {
    if (!is_repeat) {
      for (size_t index = begin; index < piece.end; ++index) patch(piece, sequence, index, bases);
    }
    begin = piece.end;
    check(driver().cuGraphLaunch(piece.executable.get(), stream), "launch a graph");
  }
  bases_.assign(bases.begin(), bases.end());
  identity_ = sequence.identity;
}

void Graph::patch(const Piece& piece, const gpu::Sequence& sequence, size_t index,
                  gpu::Bases bases) {
  const gpu::KernelLaunch& launch = sequence.launches[index];
  KernelNode& node = nodes_[index];
  sequence.fill(index, bases, spare_words_);
  if (launch.blocks == node.blocks && spare_words_ == node.words) return;
  KernelParameter parameter(*launch.kernel, spare_words_);
  const CUDA_KERNEL_NODE_PARAMS description = node_of(launch, parameter);
  check(driver().cuGraphExecKernelNodeSetParams(piece.executable.get(), node.handle, &description),
        "update a graph");
  node.blocks = launch.blocks;
  node.words.swap(spare_words_);
}

}  // namespace headrace::cuda
