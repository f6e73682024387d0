// One call of a model: its options, and the handle of one that is not waited for.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "headrace/tensor.h"

struct CUstream_st;

namespace headrace {

class Profile;

using NamedTensors = std::map<std::string, Tensor, std::less<>>;

/// A `cudaStream_t` or `CUstream` of the GPU's primary context, which the CUDA runtime, PyTorch and
/// CuPy all use. Null is the legacy default stream.
using Stream = CUstream_st*;

struct RunOptions {
  /// Where new outputs are put: the CPU, or the session's device.
  Device output_device = Device::cpu();
  /// The caller's own tensors to write outputs to, by name. Type and shape must match.
  NamedTensors output_buffers = {};
  /// Outputs that go elsewhere than `output_device`.
  std::map<std::string, Device, std::less<>> output_devices = {};
  /// If any are named, the others are not copied anywhere and come back as empty tensors.
  std::vector<std::string> wanted_outputs = {};
  /// The call is ordered after the work on this stream, and before what follows it there.
  /// Unset: the session's stream, if it has one.
  std::optional<Stream> stream = std::nullopt;
  /// Asked often, on the calling thread. Once it says yes, the call throws `ErrorKind::cancelled`.
  std::function<bool()> is_cancelled = nullptr;
  /// Receives the time of each step.
  std::shared_ptr<Profile> profile = nullptr;
};

/// A call that has been enqueued on a stream. It goes on if this is dropped.
class HEADRACE_API EnqueuedRun {
 public:
  /// As `Session::run` returns them. Their elements are there for later work on the call's stream.
  const std::vector<Tensor>& outputs() const& { return outputs_; }
  std::vector<Tensor> outputs() && { return std::move(outputs_); }

  bool is_done() const;

  /// Waits for the call, and throws if it met an index out of range.
  /// For a captured call, only reports such an index from the replays that have finished.
  void wait() const;

  /// Makes later work on another stream wait for the call. The host does not wait.
  void order_before(Stream stream) const;

  class Completion;
  EnqueuedRun(std::vector<Tensor> outputs, std::shared_ptr<Completion> completion)
      : outputs_(std::move(outputs)), completion_(std::move(completion)) {}

 private:
  std::vector<Tensor> outputs_;
  std::shared_ptr<Completion> completion_;  ///< Null if the call is known to be done.
};

}  // namespace headrace
