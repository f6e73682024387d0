#pragma once

#include <memory>
#include <vector>

#include "cuda/launch/context.h"
#include "cuda/memory/staging.h"
#include "plan/weight_store.h"

namespace headrace::cuda {

/// What all the calls of a model share.
struct Resources {
  Resources(const Gpu& device, size_t memory_limit);

  const Gpu& gpu;
  const std::shared_ptr<Heap> heap;
  const std::shared_ptr<plan::WeightStore> weights;  ///< A caller's graph may outlive the model.
  ContextPool contexts;
};

/// One call's work, on the caller's stream or on one of a context.
class StreamQueue final : public plan::WorkQueue {
 public:
  StreamQueue(Resources& model, const plan::QueueOptions& options);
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
  struct Routes;

  void run(const Sequence& sequence, Tensors inputs, Tensors outputs, CUdeviceptr times);
  template <class Allocate>
  auto sparing_scratch(const Allocate& allocate);
  Routes route(const Sequence& sequence, Tensors inputs, Tensors outputs);
  Residence locate(const Tensor& tensor);
  bool is_staged(const Tensor& tensor, Residence residence) const;
  void upload(const std::shared_ptr<Staging>& staging, CUdeviceptr target);
  void download(const std::shared_ptr<Staging>& staging, CUdeviceptr source);
  void enqueue_copy(CUdeviceptr target, CUdeviceptr source, size_t bytes) const;
  void enqueue_kernels(const Sequence& sequence);
  void launch_in_slices(const Sequence& sequence) const;
  bool is_on_own_stream() const { return !options_.stream && options_.waits; }
  void begin_work(bool shares_memory);

  Resources& model_;
  const Gpu& gpu_;
  const plan::QueueOptions options_;
  StreamInfo stream_;
  std::shared_ptr<Context> context_;
  std::shared_ptr<Work> work_;
  std::vector<const Staging*> undelivered_;
  bool is_pending_ = false;  ///< Whether the stream has work of ours that nothing waits for.
  bool must_follow_default_ = false;
};

}  // namespace headrace::cuda
