#include "binding.h"

#include <algorithm>
#include <utility>

#include "gil.h"
#include "headrace/system.h"

namespace headrace::python {

size_t output_index(const Session& session, std::string_view name) {
  const std::vector<TensorInfo>& outputs = session.outputs();
  const auto found = std::ranges::find(outputs, name, &TensorInfo::name);
  if (found != outputs.end()) return found - outputs.begin();

  std::string message = "the model has no output named '" + std::string(name) + "'";
  for (const TensorInfo& output : outputs) {
    message += &output == outputs.data() ? "; its outputs are '" : ", '";
    message += output.name + "'";
  }
  throw Error(ErrorKind::invalid_argument, message);
}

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
  const auto bound = std::ranges::find(outputs_, index, &Output::index);
  (bound == outputs_.end() ? outputs_.emplace_back() : *bound) = {index, device};
  options_.output_buffers.erase(name);
  results_.clear();

  const auto on_host = [](const Output& output) { return output.device == Device::cpu(); };
  const bool all_on_host =
      outputs_.size() == session_.outputs().size() && std::ranges::all_of(outputs_, on_host);
  options_.output_device = all_on_host ? Device::cpu() : session_.device();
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
  options_.output_buffers.clear();
  results_.clear();
}

void Binding::run() {
  require_idle();
  if (outputs_.empty()) {
    throw Error(ErrorKind::invalid_argument, "no output is bound; call bind_output first");
  }
  results_.clear();  // First, so that this run can reuse their memory.
  running_ = true;
  try {
    results_ = without_gil([this] { return compute(); });
  } catch (...) {
    running_ = false;
    throw;
  }
  running_ = false;
}

const std::vector<Tensor>& Binding::results() const {
  require_idle();
  if (results_.size() != outputs_.size()) {
    throw Error(ErrorKind::invalid_argument,
                "the bound outputs have no values yet; call run_with_iobinding first");
  }
  return results_;
}

void Binding::require_idle() const {
  if (!running_) return;
  throw Error(ErrorKind::invalid_argument,
              "another thread is running with this IOBinding; give each thread its own");
}

std::vector<Tensor> Binding::compute() const {
  std::vector<Tensor> all = session_.run(inputs_, options_);
  std::vector<Tensor> bound;
  bound.reserve(outputs_.size());
  for (const auto& [index, device] : outputs_) {
    Tensor& tensor = all[index];
    bound.push_back(tensor.device() == device ? std::move(tensor) : copy_to(tensor, device));
  }
  return bound;
}

}  // namespace headrace::python
