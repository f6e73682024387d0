#include "running.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <exception>
#include <utility>

#include "arrays.h"
#include "base/os/clock.h"
#include "base/os/process.h"
#include "compat/io_binding.h"
#include "compat/trace.h"
#include "gil.h"

namespace nb = nanobind;

namespace headrace::python {
namespace {

/// Holds the GIL released, but takes it now and then for Python's signal handlers.
class SignalWatch {
 public:
  explicit SignalWatch(const TerminateFlag* terminate) : terminate_(terminate) {}

  bool should_stop() {
    constexpr std::chrono::milliseconds kBetweenChecks{50};
    if (raised_ || (terminate_ != nullptr && terminate_->is_set)) return true;
    const auto now = os::coarse_steady_time();
    if (now - last_check_ < kBetweenChecks) return false;
    last_check_ = now;
    if (!os::is_main_thread()) return false;  // Only the main thread has handlers.
    released_.interrupt([this] {
      if (PyErr_CheckSignals() != 0) raised_ = std::make_exception_ptr(nb::python_error());
    });
    return bool(raised_);
  }

  void rethrow_signal() const {
    if (raised_) std::rethrow_exception(raised_);
  }

 private:
  std::exception_ptr raised_;
  const TerminateFlag* terminate_;
  std::chrono::milliseconds last_check_ = os::coarse_steady_time();
  ReleasedGil released_;
};

/// The usual call, which needs nothing from the Python side. None if an input is no plain array.
nb::object run_arrays(const Session& session, const std::vector<std::string>& output_names,
                      const nb::dict& feed, nb::handle array_type) {
  std::vector<size_t> wanted;
  wanted.reserve(output_names.size());
  for (const std::string& name : output_names)
    wanted.push_back(compat::output_index(session, name));
  NamedTensors inputs;
  for (const auto [name, value] : feed) {
    if (!value.type().is(array_type) || !nb::isinstance<nb::str>(name)) return nb::none();
    std::optional<Tensor> tensor = borrow(value);
    if (!tensor) return nb::none();
    inputs.emplace(nb::cast<std::string_view>(name), *std::move(tensor));
  }

  RunOptions options;
  // Only a GPU would spend time on copying the outputs that are not wanted.
  if (session.device() != Device::cpu()) options.wanted_outputs = output_names;
  std::vector<Tensor> outputs = run(session, inputs, options, {}).outputs();
  nb::list arrays;
  if (wanted.empty()) {
    for (Tensor& output : outputs) arrays.append(to_numpy(std::move(output)));
  }
  for (const size_t index : wanted) arrays.append(to_numpy(outputs[index]));
  return arrays;
}

nb::tuple run_tensors(const Session& session, const std::vector<std::string>& output_names,
                      const NamedTensors& inputs, Device output_device, const CallOptions& call) {
  RunOptions options{.output_device = output_device, .wanted_outputs = output_names};
  EnqueuedRun enqueued = run(session, inputs, options, call);
  std::vector<Tensor> all = std::move(enqueued).outputs();
  std::vector<Tensor> named;
  named.reserve(output_names.size());
  for (const std::string& name : output_names)
    named.push_back(all[compat::output_index(session, name)]);
  // NOLINTNEXTLINE(bugprone-use-after-move): only the outputs are gone.
  return nb::make_tuple(output_names.empty() ? all : named, std::move(enqueued));
}

}  // namespace

EnqueuedRun run(const Session& session, const NamedTensors& inputs, RunOptions& options,
                const CallOptions& call) {
  options.stream = call.stream ? std::optional(as_stream(*call.stream)) : std::nullopt;
  options.profile = call.profile;
  SignalWatch watch(call.terminate.get());
  options.is_cancelled = [&watch] { return watch.should_stop(); };
  try {
    EnqueuedRun done = call.waits ? EnqueuedRun(session.run(inputs, options), nullptr)
                                  : session.enqueue(inputs, options);
    watch.rethrow_signal();
    return done;
  } catch (const Error&) {
    watch.rethrow_signal();
    throw;
  }
}

void define_running(nb::module_& module) {
  nb::class_<TerminateFlag>(module, "TerminateFlag")
      .def(nb::init<>())
      .def_prop_rw(
          "is_set", [](const TerminateFlag& flag) { return flag.is_set.load(); },
          [](TerminateFlag& flag, bool value) { flag.is_set = value; });
  nb::class_<Profile>(module, "Profile")
      .def(nb::init<>())
      .def("onnxruntime_trace", &compat::onnxruntime_trace);
  nb::class_<CallOptions>(module, "CallOptions")
      .def(nb::init<std::optional<uintptr_t>, bool, std::shared_ptr<TerminateFlag>,
                    std::shared_ptr<Profile>>(),
           nb::arg("stream").none(), nb::arg("waits"), nb::arg("terminate").none(),
           nb::arg("profile").none());
  nb::class_<EnqueuedRun>(module, "EnqueuedRun")
      .def("is_done", &EnqueuedRun::is_done, nb::call_guard<ReleasedGil>())
      .def("wait", &EnqueuedRun::wait, nb::call_guard<ReleasedGil>())
      .def(
          "order_before",
          [](const EnqueuedRun& self, uintptr_t stream) { self.order_before(as_stream(stream)); },
          nb::call_guard<ReleasedGil>());
  module.def("run_arrays", &run_arrays).def("run_tensors", &run_tensors);
}

}  // namespace headrace::python
