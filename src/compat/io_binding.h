// ONNX Runtime's IoBinding: the inputs and outputs of runs, bound once by name.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/session.h"

namespace headrace::compat {

/// The position of an output among the session's. Throws if there is none of that name.
size_t output_index(const Session& session, std::string_view name);

/// Keeps what is bound in the form that `Session::run` takes, so that a run converts nothing.
/// Each face makes the call itself, between `begin_run` and `end_run`. For one thread at a time.
class IoBinding {
 public:
  struct Options {
    /// The GPU that host inputs are copied to as they are bound. The CPU: each run reads them.
    Device copies_inputs_to = Device::cpu();
    /// The results of the first run become the buffers of later ones, as `enable_cuda_graph`
    /// promises.
    bool fixes_addresses = false;
  };

  struct Output {
    std::string name;
    Device device;
    /// Its buffer, or else the result of the last run.
    std::optional<Tensor> value = std::nullopt;
    bool has_buffer = false;
    /// The caller has been given `value`, and may look there for the results of later runs.
    bool is_fetched = false;
    /// Among the outputs of the session that ran last.
    size_t index = 0;
  };

  explicit IoBinding(Options options) : options_(options) {}

  void bind_input(const std::string& name, Tensor tensor);
  /// Runs will allocate the output on `device`. Once fetched, it stays put while its shape does.
  void bind_output(const std::string& name, Device device);
  /// Each run will write the output to `buffer`. A sequence or a map is replaced instead.
  void bind_output_buffer(const std::string& name, Tensor buffer);
  void clear_inputs();
  void clear_outputs();

  /// Drops the results that were not fetched, so that the run can reuse their memory. Returns
  /// options that say where the outputs go; the stream, the profile and the cancellation are the
  /// caller's to set.
  RunOptions& begin_run(const Session& session);
  /// Takes the results of the call that `session` made with `inputs()` and those options.
  void end_run(const Session& session, EnqueuedRun run);

  /// As `outputs`, for handing the values themselves to the caller.
  std::span<const Output> fetch_outputs();

  const Options& options() const { return options_; }
  const NamedTensors& inputs() const { return inputs_; }
  /// In the order of binding.
  std::span<const Output> outputs() const { return outputs_; }
  /// To wait for. It holds no outputs.
  const EnqueuedRun& last_run() const { return last_run_; }

 private:
  Output& rebind(const std::string& name, Device device);
  void set_buffer(Output& output, Tensor buffer);
  bool repeats_shapes(const Session& session);
  void take_result(Output& output, Tensor result);

  Options options_;
  NamedTensors inputs_;
  std::vector<Output> outputs_;
  RunOptions run_options_;
  /// Of the inputs that the outputs' values came from.
  NamedShapes last_shapes_;
  /// Whether `last_shapes_` settle the outputs' shapes, once that has been asked.
  std::optional<bool> are_shapes_settled_;
  EnqueuedRun last_run_{{}, nullptr};
};

}  // namespace headrace::compat
