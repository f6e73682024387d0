// One call of a model, as the executor sees it. On a GPU its work is only enqueued, so tensors are
// read and copied through it and never directly.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/thread_pool.h"
#include "headrace/profile.h"
#include "runtime/compiled_segment.h"
#include "runtime/host_blocks.h"

namespace headrace::runtime {

using Tensors = std::vector<Tensor>;

class Call {
 public:
  /// What all the calls of a model share.
  struct Model {
    Device device;
    plan::Backend& backend;
    ThreadPool& pool;
    HostBlocks& host_blocks;
    const std::vector<TensorInfo>& outputs;
  };

  /// `options` outlive the call, and their stream is `stream` from here on.
  Call(const Model& model, const RunOptions& options, std::optional<Stream> stream, bool waits);

  Device device() const { return model_.device; }
  ThreadPool& pool() const { return model_.pool; }
  void check_cancelled() const { cancellation_.check(); }

  /// On the CPU or the call's device. It may be dropped while work on it is pending.
  Tensor allocate(Device device, DType dtype, const std::vector<int64_t>& shape);

  /// Where the model's output `index` is best written by work that reads `inputs`, and that can
  /// update input `shared` in place unless that is -1.
  Tensor allocate_output(size_t index, DType dtype, const std::vector<int64_t>& shape,
                         std::span<const Tensor> inputs, int shared);

  /// Tensors may lie on the host, and need no alignment. Inputs that no step reads are not touched.
  void run(const CompiledSegment& segment, SymbolValues symbols, const ReadyPlan& ready,
           std::span<const Tensor> inputs, std::span<const Tensor> outputs);

  /// Between plain tensors of one size. A host target is complete only after `to_host`.
  void copy(const Tensor& source, const Tensor& target) { queue_->copy(source, target); }

  /// The tensor, complete and on the host, which is the only way for the host to read one.
  /// `reader` names the node that needs it, for the error if the call is to be captured.
  Tensor to_host(const Tensor& tensor, const std::string& reader);
  Tensor to_device(const Tensor& tensor);

  /// Has `work` add to the call's stream, with the GPU's context current.
  void enqueue(const std::function<void(Stream)>& work) { queue_->enqueue(work); }

  bool is_captured() const { return queue_->is_captured(); }

  /// A caller's graph would keep its stand-bys for good, and a profile of them would mislead.
  plan::Haste haste() const {
    return options_.profile || is_captured() ? plan::Haste::none : plan::Haste::stand_by;
  }

  /// The first node that has read a tensor on the host; empty if none has.
  const std::string& first_reader() const { return first_reader_; }

  /// The latest that a step has told of, as in `StepContext`; empty if none has.
  const std::string& mishap() const { return mishap_; }
  void note_mishap(std::string what) { mishap_ = std::move(what); }

  /// Puts the model's outputs where the caller wants them, and waits unless told not to.
  std::shared_ptr<EnqueuedRun::Completion> finish(Tensors& outputs, const NamedTensors& inputs);

 private:
  bool is_wanted(size_t index) const;
  Device device_for(size_t index) const;
  const Tensor* buffer_for(size_t index, DType dtype, const std::vector<int64_t>& shape) const;
  Tensor moved_to(Device device, const Tensor& value);

  const Model& model_;
  const RunOptions& options_;
  const plan::Cancellation cancellation_;
  const bool waits_;
  std::unique_ptr<plan::WorkQueue> queue_;
  std::string first_reader_;
  std::string mishap_;
  Profile::Call profiled_;
};

}  // namespace headrace::runtime
