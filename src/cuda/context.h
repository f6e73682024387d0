#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/lru_cache.h"
#include "cuda/graph.h"

namespace headrace::cuda {

/// A stream, an arena and the graphs that refer to it.
class Context final : public plan::Context {
 public:
  explicit Context(Gpu& gpu);

  void run(const plan::Prepared& prepared, std::span<const Tensor> inputs,
           std::span<const Tensor> outputs) override;

  /// Runs, and returns the microseconds by which each launch ended after the one before it. Unlike
  /// durations, these add up although kernels overlap. The first is 0.
  std::vector<double> run_timed(const Sequence& sequence, std::span<const Tensor> inputs,
                                std::span<const Tensor> outputs);

 private:
  /// As `Status` in kernels/ops.cuh.
  struct Status {
    int64_t site;
    int64_t index;
  };

  void place_tensors(const Sequence& sequence, std::span<const Tensor> inputs,
                     std::span<const Tensor> outputs);
  void enqueue_copy(CUdeviceptr target, CUdeviceptr source, size_t bytes);
  void enqueue_kernels(const Sequence& sequence);

  Gpu& gpu_;
  Owned<CUstream> stream_;
  std::shared_ptr<Status> status_;
  std::shared_ptr<void> arena_;
  size_t arena_bytes_ = 0;
  std::shared_ptr<void> end_times_;
  std::vector<CUdeviceptr> bases_;
  LruCache<std::optional<Graph>> graphs_;
};

}  // namespace headrace::cuda
