#pragma once

#include <optional>
#include <string>
#include <vector>

#include "running.h"

namespace headrace::python {

/// The state of an IOBinding, kept in the form that `Session::run` takes. The GIL guards it.
class Binding {
 public:
  explicit Binding(Session session);

  void bind_input(const std::string& name, Tensor tensor);
  /// Each run will allocate the output anew on `device`.
  void bind_output(const std::string& name, Device device);
  /// Each run will write the output to `buffer`.
  void bind_output_buffer(const std::string& name, Tensor buffer);
  void clear_inputs();
  void clear_outputs();

  EnqueuedRun run(const Manner& manner);

  /// The results of the last run, or else the buffers, in the order of binding.
  std::vector<Tensor> results() const;
  /// Later runs will write to the results of the last.
  void keep_addresses();

 private:
  void require_idle() const;

  Session session_;
  NamedTensors inputs_;
  std::vector<size_t> outputs_;
  RunOptions options_;
  std::vector<Tensor> results_;
  bool running_ = false;
};

}  // namespace headrace::python
