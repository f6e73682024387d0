// Work that is no formula over primitives: loops, strings, sequences, trees, custom operators.
//
// An opaque step ends a segment. The runtime calls it on tensors, and the types and shapes of its
// results, which nothing need foresee, start the next.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "headrace/tensor.h"

namespace headrace::lower {

using Tensors = std::vector<Tensor>;

/// What the runtime lends an opaque step for one call. Work on a GPU is only enqueued, so memory
/// there is read and written through this, or on its stream.
class StepContext {
 public:
  /// The session's.
  virtual Device device() const = 0;
  /// Has `work` add to the call's CUDA stream, with the GPU's context current.
  virtual void enqueue(const std::function<void(void* stream)>& work) = 0;

  virtual Tensor allocate(Device device, DType dtype, std::vector<int64_t> shape) = 0;
  /// Between plain tensors of one size, wherever they lie. A target on the host is waited for.
  virtual void copy(const Tensor& source, const Tensor& target) = 0;
  /// The tensor itself if it lies on the host, and otherwise a copy that is waited for.
  virtual Tensor to_host(const Tensor& tensor) = 0;

  /// Until all that has been enqueued is done.
  virtual void wait() = 0;

  /// Tells of something amiss that is no error by itself. If the call fails later, its error will
  /// start with this.
  virtual void note_mishap(const std::string& what) = 0;

  /// Throws if the call has been cancelled.
  virtual void check_cancelled() = 0;
  /// Calls `task` with each number below `count`, on the session's threads.
  virtual void parallel_for(int64_t count, const std::function<void(int64_t)>& task) = 0;

  /// Runs the step's subgraph once. Results lie anywhere, and may share memory with the inputs.
  virtual Tensors run_body(const Tensors& inputs) = 0;
  /// What `run_body` would give, as far as that is known without running it.
  virtual std::vector<TensorInfo> describe_body(const Tensors& inputs) = 0;

 protected:
  ~StepContext() = default;
};

/// Where a step wants an input. What is not plain is always on the host.
enum class Side : uint8_t { host, device, anywhere };

struct Opaque {
  /// Called by any number of threads at once. It must not change its inputs, of which one that was
  /// left out is none. Each result lies on the host or the session's device, as the step chooses,
  /// and may share memory with an input.
  std::function<Tensors(std::span<const Tensor> inputs, StepContext& context)> run;
  /// For each input. The last holds for any further ones.
  std::vector<Side> sides = {Side::host};

  Side side_of(size_t input) const { return input < sides.size() ? sides[input] : sides.back(); }
};

}  // namespace headrace::lower
