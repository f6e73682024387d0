#pragma once

#include <memory>
#include <vector>

#include "gpu/model_resources.h"
#include "gpu/routes.h"
#include "vulkan/launch/launcher.h"
#include "vulkan/launch/work.h"

namespace headrace::vulkan {

struct CommandContext final : gpu::Context {
  explicit CommandContext(const Gpu& gpu);

  Stream own_stream() const override { return nullptr; }

  /// Its commands reach the queue only when submitted, so other contexts do not follow them.
  gpu::StreamIdentity identity;
  Launcher launcher;
  CommandStream stream;  ///< Last, so that its work is waited for before anything is freed.
};

/// One call's work, in a context's stream.
class CommandQueue final : public plan::WorkQueue {
 public:
  /// The contexts of `model` are `CommandContext`s.
  CommandQueue(const Gpu& gpu, gpu::ModelResources& model, const plan::QueueOptions& options);
  CommandQueue(const CommandQueue&) = delete;
  CommandQueue& operator=(const CommandQueue&) = delete;
  ~CommandQueue() override;

  Tensor allocate(DType dtype, std::vector<int64_t> shape) override;
  void run(const plan::Prepared& prepared, Tensors inputs, Tensors outputs) override;
  std::vector<plan::StepTime> run_timed(const plan::Prepared& prepared, Tensors inputs,
                                        Tensors outputs) override;
  void copy(const Tensor& source, const Tensor& target) override;
  void wait() override;
  std::shared_ptr<EnqueuedRun::Completion> detach(Tensors used) override;

 private:
  /// Copies in the inputs, and returns the route of the outputs.
  gpu::Route begin_run(const gpu::Sequence& sequence, Tensors inputs, Tensors outputs);
  void end_run(gpu::Route out);
  void complete_host_tensors();
  CommandStream& stream() const { return context_->stream; }

  gpu::ModelResources& model_;
  const Gpu& gpu_;
  const plan::Cancellation cancellation_;
  std::shared_ptr<Work> work_;
  std::shared_ptr<CommandContext> context_;
  bool is_pending_ = false;  ///< Whether the stream has work of ours that nothing waits for.
};

}  // namespace headrace::vulkan
