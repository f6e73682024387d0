#pragma once

#include <memory>
#include <vector>

#include "cuda/launch/context.h"
#include "cuda/launch/work.h"
#include "cuda/memory/staging.h"
#include "gpu/model_resources.h"

namespace headrace::cuda {

/// One call's work, on the caller's stream or on one of a context.
class StreamQueue final : public plan::WorkQueue {
 public:
  /// The contexts of `model` are `StreamContext`s.
  StreamQueue(const Gpu& gpu, gpu::ModelResources& model, Dependency dependency,
              const plan::QueueOptions& options);
  StreamQueue(const StreamQueue&) = delete;
  StreamQueue& operator=(const StreamQueue&) = delete;
  ~StreamQueue() override;

  Tensor allocate(DType dtype, std::vector<int64_t> shape) override;
  void run(const plan::Prepared& prepared, Tensors inputs, Tensors outputs) override;
  std::vector<plan::StepTime> run_timed(const plan::Prepared& prepared, Tensors inputs,
                                        Tensors outputs) override;
  void copy(const Tensor& source, const Tensor& target) override;
  void enqueue(const std::function<void(Stream)>& work) override;
  void wait() override;
  std::shared_ptr<EnqueuedRun::Completion> detach(Tensors used) override;
  bool is_captured() const override { return stream_.captured_graph != nullptr; }

 private:
  void run(const gpu::Sequence& sequence, Tensors inputs, Tensors outputs, CUdeviceptr times);
  gpu::Routes route_tensors(const gpu::Sequence& sequence, Tensors inputs, Tensors outputs);
  Residence locate(const Tensor& tensor);
  Staging* stage(gpu::HostBundle bundle);
  void upload(gpu::HostBundle bundle, CUdeviceptr target);
  void download(gpu::HostBundle bundle, CUdeviceptr source);
  void enqueue_copy(CUdeviceptr target, CUdeviceptr source, size_t bytes) const;
  void enqueue_kernels(const gpu::Sequence& sequence);
  void launch_directly(const gpu::Sequence& sequence, size_t begin, size_t end) const;
  void launch_as_graph(const gpu::Sequence& sequence, Replay& replay, bool is_often_patched) const;
  void launch_in_slices(const gpu::Sequence& sequence) const;
  bool is_on_own_stream() const { return !options_.stream && options_.waits; }
  void begin_work(bool shares_memory);

  gpu::ModelResources& model_;
  const Gpu& gpu_;
  const Dependency dependency_;
  const plan::QueueOptions options_;
  StreamInfo stream_;
  std::shared_ptr<StreamContext> context_;
  std::shared_ptr<Work> work_;
  /// Since the last wait. A call with many graph breaks would otherwise pin memory for each.
  std::vector<std::shared_ptr<Staging>> stagings_;
  std::vector<const Staging*> undelivered_;
  bool is_pending_ = false;  ///< Whether the stream has work of ours that nothing waits for.
  bool must_follow_default_ = false;
};

}  // namespace headrace::cuda
