#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "headrace/session.h"

namespace headrace::python {

/// The position of an output among the session's. Throws if there is none of that name.
size_t output_index(const Session& session, std::string_view name);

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

  void run();

  /// The results of the last run, in the order of binding.
  const std::vector<Tensor>& results() const;

 private:
  struct Output {
    size_t index;
    Device device;
  };

  void require_idle() const;
  std::vector<Tensor> compute() const;

  Session session_;
  NamedTensors inputs_;
  std::vector<Output> outputs_;
  RunOptions options_;
  std::vector<Tensor> results_;
  bool running_ = false;
};

}  // namespace headrace::python
