#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "headrace/tensor.h"

namespace headrace {

using NamedTensors = std::map<std::string, Tensor, std::less<>>;
using NamedShapes = std::map<std::string, std::vector<int64_t>, std::less<>>;

struct SessionOptions {
  /// Unset: the first GPU if one is usable, otherwise the CPU.
  std::optional<Device> device = std::nullopt;
  /// CPU threads that work on one call, the caller's included. 0: one for each available core.
  int threads = 0;
  /// Lets float32 products on a GPU round their operands to TF32, for the tensor cores.
  bool use_tf32 = true;
  /// Compiles while loading, on guessed sizes, so that the first call is quick.
  bool compile_ahead = true;
  /// Runs the graph as written, on slow float64 loops on the CPU: the yardstick for accuracy.
  bool reference = false;
};

struct RunOptions {
  /// Where new outputs are put: the CPU, or the session's device.
  Device output_device = Device::cpu();
  /// The caller's own tensors to write outputs to, by name. Type and shape must match.
  NamedTensors output_buffers = {};
};

/// What a call with given input shapes would run.
struct PlanReport {
  struct Kernel {
    std::string operation;  ///< Such as "matmul+add+gelu".
    std::string node;       ///< The ONNX node that it chiefly comes from.
    DType dtype = DType::f32;
    std::vector<int64_t> shape;  ///< Of its result.
  };

  std::vector<Kernel> kernels;
  size_t scratch_bytes = 0;  ///< Memory for intermediate values, for each concurrent call.
  size_t weight_bytes = 0;   ///< Weights in the forms that the kernels read.
  bool complete = true;      ///< False if further kernels depend on the inputs' values.
};

struct SessionStatistics {
  int64_t programs_compiled = 0;
  int64_t plans_made = 0;
};

/// A loaded model. Any number of threads may use one at once, and copies share it.
class HEADRACE_API Session {
 public:
  /// The file and its external data are not touched once this returns.
  static Session from_file(const std::filesystem::path& path, const SessionOptions& options = {});
  static Session from_bytes(std::span<const std::byte> model, const SessionOptions& options = {});

  /// The inputs that a call must give. Those with a default may be given too, and are not listed.
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  Device device() const;

  /// Runs the model and waits for it. Inputs may lie on the CPU or on the session's device.
  /// Returns a tensor for each of `outputs()`, in that order.
  std::vector<Tensor> run(const NamedTensors& inputs, const RunOptions& options = {}) const;

  PlanReport inspect(const NamedShapes& input_shapes) const;
  SessionStatistics statistics() const;

 private:
  class Impl;
  explicit Session(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<Impl> impl_;
};

}  // namespace headrace
