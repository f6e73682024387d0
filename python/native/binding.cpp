#include "binding.h"

#include <memory>
#include <utility>

namespace headrace::python {

Binding::Binding(Session session) : session_(std::move(session)) {}

void Binding::bind_input(const std::string& name, Tensor tensor) {
  require_idle();
  inputs_.insert_or_assign(name, std::move(tensor));
}

void Binding::bind_output(const std::string& name, Device device) {
  require_idle();
  if (device != Device::cpu() && device != session_.device()) {
    throw Error(ErrorKind::invalid_argument, "output '" + name + "' is bound to " +
                                                 to_string(device) + ", but the session runs on " +
                                                 to_string(session_.device()));
  }
  const size_t index = output_index(session_, name);
  if (options_.output_devices.insert_or_assign(name, device).second) {
    outputs_.push_back(index);
    options_.wanted_outputs.push_back(name);
  }
  options_.output_buffers.erase(name);
  results_.clear();
}

void Binding::bind_output_buffer(const std::string& name, Tensor buffer) {
  bind_output(name, buffer.device());
  options_.output_buffers.emplace(name, std::move(buffer));
}

void Binding::clear_inputs() {
  require_idle();
  inputs_.clear();
}

void Binding::clear_outputs() {
  require_idle();
  outputs_.clear();
  options_ = {};
  results_.clear();
}

EnqueuedRun Binding::run(const Manner& manner) {
  require_idle();
  if (outputs_.empty()) {
    throw Error(ErrorKind::invalid_argument, "no output is bound; call bind_output first");
  }
  results_.clear();  // First, so that this run can reuse their memory.
  running_ = true;
  const std::unique_ptr<bool, void (*)(bool*)> ends(&running_, [](bool* flag) { *flag = false; });
  EnqueuedRun enqueued = python::run(session_, inputs_, options_, manner);
  const std::vector<Tensor> all = std::move(enqueued).outputs();
  for (const size_t index : outputs_) results_.push_back(all[index]);
  return enqueued;  // NOLINT(bugprone-use-after-move): only the outputs are gone.
}

std::vector<Tensor> Binding::results() const {
  require_idle();
  if (results_.size() == outputs_.size()) return results_;
  std::vector<Tensor> buffers;
  for (const std::string& name : options_.wanted_outputs) {
    const auto found = options_.output_buffers.find(name);
    if (found == options_.output_buffers.end()) {
      throw Error(ErrorKind::invalid_argument,
                  "the bound outputs have no values yet; call run_with_iobinding first");
    }
    buffers.push_back(found->second);
  }
  return buffers;
}

void Binding::keep_addresses() {
  for (size_t i = 0; i < results_.size(); ++i) {
    if (is_plain(results_[i].dtype()))
      options_.output_buffers[options_.wanted_outputs[i]] = results_[i];
  }
}

void Binding::require_idle() const {
  if (!running_) return;
  throw Error(ErrorKind::invalid_argument,
              "another thread is running with this IOBinding; give each thread its own");
}

}  // namespace headrace::python
