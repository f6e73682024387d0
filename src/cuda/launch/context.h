#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/lru_cache.h"
#include "cuda/driver/streams.h"
#include "cuda/launch/graph.h"
#include "gpu/context_pool.h"

namespace headrace::cuda {

/// A Plan, or a series of kernels, that has run lately. The count is lost with the graph, so
/// cycling through more Plans than are remembered builds none.
struct Replay {
  int64_t runs = 0;
  std::optional<Graph> graph = std::nullopt;
};

/// A context with a stream of its own, and the CUDA graphs that refer to its memory.
struct StreamContext final : gpu::Context {
  using ByteRange = std::pair<const void*, size_t>;

  explicit StreamContext(const Gpu& gpu);

  Stream own_stream() const override { return stream.get(); }

  Owned<CUstream> stream;
  StreamInfo stream_info;
  Owned<CUevent> event;
  /// What this run, and the one before it, know to be on the GPU.
  std::vector<ByteRange> checked;
  std::vector<ByteRange> checked_before;
  LruCache<Replay> replays;
};

}  // namespace headrace::cuda
