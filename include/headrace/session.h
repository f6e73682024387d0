#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "headrace/custom_operator.h"
#include "headrace/run.h"
#include "headrace/tensor.h"

namespace headrace {

class ThreadPool;

using NamedShapes = std::map<std::string, std::vector<int64_t>, std::less<>>;

/// CPU threads for several sessions to share. `threads` is as in `SessionOptions`.
HEADRACE_API std::shared_ptr<ThreadPool> make_thread_pool(int threads = 0);

struct SessionOptions {
  /// Unset: the first GPU if one is usable, otherwise the CPU.
  std::optional<Device> device = std::nullopt;
  /// CPU threads that work on one call, the caller's included. 0: one for each available core.
  int threads = 0;
  /// Lets float32 matmuls on a GPU round their operands to TF32, for the tensor cores.
  bool use_tf32 = true;
  /// Compiles while loading, on guessed sizes, so that the first call is quick.
  bool compile_ahead = true;
  /// Runs the graph as written, on slow float64 loops on the CPU: the yardstick for accuracy.
  bool reference = false;
  /// Used in place of `threads`, if set.
  std::shared_ptr<ThreadPool> thread_pool = nullptr;
  /// The stream of calls that name none. Unset: each concurrent call has a stream of its own.
  std::optional<Stream> stream = std::nullopt;
  /// The most GPU memory that weights, scratch and outputs may take together. 0: no limit.
  size_t gpu_mem_limit = 0;
  /// The same inputs give the same bits on every call, even if that costs time.
  bool deterministic = false;
  /// Lets independent branches of the graph run side by side on a GPU, where that looks faster.
  bool lanes = true;
  /// `f16` or `bf16` runs a float32 model's matmuls, and the values between them, in that type.
  /// Sums, norms and softmax still compute in float32, and inputs and outputs keep their types.
  DType precision = DType::f32;
  /// Where compiled kernels are kept, or nowhere if empty. Unset: the user's cache folder.
  std::optional<std::filesystem::path> cache_folder = std::nullopt;

  std::vector<CustomOperator> custom_operators = {};
  /// Copied over the model's initializers of these names, whose external data is then not read.
  NamedTensors initializers = {};
  /// Sizes for the free axes of these names, which calls must then keep to.
  std::map<std::string, int64_t, std::less<>> fixed_sizes = {};
  /// For the random operators that have none. Unset: they differ from one session to the next.
  std::optional<uint64_t> seed = std::nullopt;
  /// Where external data lies. Unset: beside the model's file.
  std::optional<std::filesystem::path> external_data_folder = std::nullopt;
  /// Names an input of shape [batch, length] whose zeros mark padding. Padded tokens are then not
  /// computed, and their places in the outputs hold no meaningful value.
  std::string padding_mask = {};
};

/// What a model's file says about it.
struct ModelMetadata {
  std::string producer_name;
  std::string producer_version;
  std::string graph_name;
  std::string graph_description;
  std::string domain;
  std::string description;
  int64_t version = 0;
  std::map<std::string, std::string> properties;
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

/// The bytes that a session holds on its device.
struct MemoryUsage {
  size_t weights = 0;
  size_t arenas = 0;      ///< Intermediate values, for each call that has run at the same time.
  size_t workspaces = 0;  ///< What kernels need beyond that.
  size_t outputs = 0;     ///< On a GPU: those in use, and dropped ones that are kept for reuse.

  size_t total() const { return weights + arenas + workspaces + outputs; }
};

struct SessionStatistics {
  int64_t programs_compiled = 0;
  int64_t plans_made = 0;
};

/// Whether the outputs for one position along the inputs' first axis depend on the other positions.
enum class RowMixing : uint8_t {
  none,     ///< The axis is a batch: calls may be stacked along it, and their outputs split.
  some,     ///< They depend on other rows, on the row's position or on the number of rows.
  unknown,  ///< The inputs' values decide, as with a loop, or the model's sizes cannot be guessed.
};

/// A loaded model. Any number of threads may use one at once, and copies share it.
class HEADRACE_API Session {
 public:
  /// The file and its external data are not touched once this returns.
  static Session from_file(const std::filesystem::path& path, const SessionOptions& options = {});
  static Session from_bytes(std::span<const std::byte> model, const SessionOptions& options = {});

  Session(const Session&) = default;
  Session(Session&&) = default;
  Session& operator=(const Session&) = default;
  Session& operator=(Session&&) = default;
  ~Session();

  /// The inputs that a call must give.
  const std::vector<TensorInfo>& inputs() const;
  /// Those that it may give, in place of the model's own values.
  const std::vector<TensorInfo>& defaulted_inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  const ModelMetadata& metadata() const;
  Device device() const;

  /// Runs the model and waits for it. Inputs may lie on the CPU or on the session's device.
  /// Returns a tensor for each of `outputs()`, in that order. On a stream that is being captured it
  /// only enqueues.
  std::vector<Tensor> run(const NamedTensors& inputs, const RunOptions& options = {}) const;

  /// Puts the call on its stream, or else the default one, and returns. It waits only for values
  /// that a shape or a branch depends on, and on the CPU. The tensors' owners are kept meanwhile.
  EnqueuedRun enqueue(const NamedTensors& inputs, const RunOptions& options = {}) const;

  /// Is given the outputs, or else what `run` threw. It must not throw.
  using Callback = std::function<void(std::vector<Tensor>, std::exception_ptr)>;

  /// Runs on another thread, which then calls `callback`. The session may be dropped at any time.
  void run_async(NamedTensors inputs, RunOptions options, Callback callback) const;
  std::future<std::vector<Tensor>> run_async(NamedTensors inputs, RunOptions options = {}) const;

  /// Compiles all that a call with these shapes needs, so that it is quick and can be captured.
  void prepare(const NamedShapes& input_shapes) const;

  PlanReport inspect(const NamedShapes& input_shapes) const;
  RowMixing row_mixing() const;
  SessionStatistics statistics() const;

  MemoryUsage memory() const;
  /// Gives back the working memory of calls that have finished. Compiled code stays.
  void release_arenas() const;

  /// Gives back all memory but the weights, what is in use and the code of the latest call.
  void release_memory() const;

 private:
  class Impl;
  friend struct SessionFactory;
  explicit Session(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<Impl> impl_;
};

}  // namespace headrace
