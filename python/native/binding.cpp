#include "binding.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <utility>

#include "compat/io_binding.h"
#include "gil.h"
#include "running.h"

namespace nb = nanobind;

namespace headrace::python {
namespace {

[[noreturn]] void refuse(const std::string& message) {
  throw Error(ErrorKind::invalid_argument, message);
}

struct LowerFlag {
  void operator()(bool* flag) const { *flag = false; }
};
using BusyMark = std::unique_ptr<bool, LowerFlag>;

/// The GIL keeps other threads out of the binding, except during a run or an upload.
class GuardedBinding {
 public:
  GuardedBinding(Session session, bool fixes_addresses)
      : session_(std::move(session)),
        binding_({.copies_inputs_to = session_.device(), .fixes_addresses = fixes_addresses}) {}

  void bind_input(const std::string& name, Tensor tensor) {
    compat::IoBinding& binding = idle();
    if (tensor.device() == session_.device()) return binding.bind_input(name, std::move(tensor));
    const auto busy = mark_busy();
    without_gil([&] { binding.bind_input(name, tensor); });
  }

  void bind_output(const std::string& name, Device device) {
    check_output(name, device);
    idle().bind_output(name, device);
  }

  void bind_output_buffer(const std::string& name, Tensor buffer) {
    check_output(name, buffer.device());
    idle().bind_output_buffer(name, std::move(buffer));
  }

  void clear_inputs() { idle().clear_inputs(); }
  void clear_outputs() { idle().clear_outputs(); }
  EnqueuedRun last_run() { return idle().last_run(); }

  void run(const CallOptions& call) {
    RunOptions& options = idle().begin_run(session_);
    const auto busy = mark_busy();
    binding_.end_run(session_, python::run(session_, binding_.inputs(), options, call));
  }

  std::vector<Tensor> outputs(bool are_shared) {
    std::vector<Tensor> values;
    for (const auto& output : are_shared ? idle().fetch_outputs() : idle().outputs()) {
      if (!output.value)
        refuse("the bound outputs have no values yet; call run_with_iobinding first");
      values.push_back(*output.value);
    }
    return values;
  }

 private:
  BusyMark mark_busy() {
    is_running_ = true;
    return BusyMark(&is_running_);
  }

  compat::IoBinding& idle() {
    if (is_running_)
      refuse("another thread is running with this IOBinding; give each thread its own");
    return binding_;
  }

  /// A run would refuse these too, but its traceback would not show the line at fault.
  void check_output(const std::string& name, Device device) const {
    if (device != Device::cpu() && device != session_.device()) {
      refuse("output '" + name + "' is bound to " + to_string(device) +
             ", but the session runs on " + to_string(session_.device()));
    }
    compat::output_index(session_, name);
  }

  Session session_;
  compat::IoBinding binding_;
  bool is_running_ = false;
};

}  // namespace

void define_binding(nb::module_& module) {
  nb::class_<GuardedBinding>(module, "IoBinding")
      .def(nb::init<Session, bool>())
      .def("bind_input", &GuardedBinding::bind_input)
      .def("bind_output", &GuardedBinding::bind_output)
      .def("bind_output_buffer", &GuardedBinding::bind_output_buffer)
      .def("clear_inputs", &GuardedBinding::clear_inputs)
      .def("clear_outputs", &GuardedBinding::clear_outputs)
      .def("run", &GuardedBinding::run)
      .def("last_run", &GuardedBinding::last_run)
      .def("outputs", &GuardedBinding::outputs);
}

}  // namespace headrace::python
