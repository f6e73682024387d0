#include "python/services.h"

#include <set>
#include <sstream>

#include "headrace/system.h"
#include "model/parameters_json.h"
#include "model/signature.h"

namespace headrace::server::python {
namespace {

std::optional<int64_t> version_in(const Json& head) {
  if (find(head, "version") == nullptr) return std::nullopt;
  return static_cast<int64_t>(number_in(head, "version"));
}

double as_number(const Json& value) {
  if (!value.IsNumber()) reject("a metric takes numbers");
  return value.GetDouble();
}

Scheduling read_scheduling(const Json& head) {
  const uint64_t flags = number_in(head, "flags");
  Scheduling scheduling{.sequence = {},
                        .starts = (flags & kSequenceStart) != 0,
                        .ends = (flags & kSequenceEnd) != 0,
                        .timeout = from_microseconds(number_in(head, "timeout")),
                        .names_version = version_in(head).has_value()};
  if (const Json* id = find(head, "sequence")) {
    scheduling.sequence = id->IsString() ? SequenceId(string_in(head, "sequence"))
                                         : SequenceId(number_in(head, "sequence"));
  }
  return scheduling;
}

}  // namespace

/// The way back to the process, for any thread and any time.
class Services::Mailbox {
 public:
  explicit Mailbox(Notify notify) : notify_(std::move(notify)) {}

  /// If `write_fields` throws, that failure is the answer.
  void answer(uint64_t question, bool is_last, const std::function<void(Outgoing&)>& write_fields) {
    const auto make = [&](const auto& write) {
      return Outgoing::make("answer", [&](Outgoing& message) {
        message.json.key("question").value(question);
        message.json.key("final").value(is_last);
        write(message);
      });
    };
    Payload payload;
    try {
      payload = make(write_fields);
    } catch (...) {
      payload = make([](Outgoing& message) { message.write_failure(current_failure()); });
    }
    const std::scoped_lock lock(mutex_);
    if (is_last) wanted_.erase(question);
    if (notify_) notify_(std::move(payload));
  }

  void set_wanted(uint64_t question, bool is_wanted) {
    const std::scoped_lock lock(mutex_);
    wanted_.erase(question);
    if (is_wanted) wanted_.insert(question);
  }

  bool is_wanted(uint64_t question) const {
    const std::scoped_lock lock(mutex_);
    return wanted_.contains(question);
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    notify_ = nullptr;
    wanted_.clear();
  }

  GpuTensors gpu_tensors;

 private:
  mutable std::mutex mutex_;
  Notify notify_;
  std::set<uint64_t> wanted_;  ///< The calls to other models that the process waits for.
};

Services::Services(std::string model, const Host& host, Notify notify)
    : model_(std::move(model)),
      host_(host),
      mailbox_(std::make_shared<Mailbox>(std::move(notify))) {}

GpuTensors& Services::gpu_tensors() { return mailbox_->gpu_tensors; }

void Services::close() { mailbox_->close(); }

void Services::serve(const Incoming& message, std::shared_ptr<const Span> trace) {
  const Json& head = message.head();
  const std::string_view op = message.op();
  if (op == "log") return log(head);
  if (op == "change_metric") return change_metric(head);
  if (op == "drop_metric") return static_cast<void>(metrics_.erase(number_in(head, "number")));
  if (op == "drop_tensor") return gpu_tensors().remove(number_in(head, "number"));
  if (op == "cancel") return mailbox_->set_wanted(number_in(head, "number"), false);

  const uint64_t question = number_in(head, "question");
  try {
    if (op == "infer") return infer(message, std::move(trace));
    if (op == "load" || op == "unload") return change_repository(message);
    mailbox_->answer(question, true, [&](Outgoing& out) { answer(message, out); });
  } catch (...) {
    mailbox_->answer(question, true, [](Outgoing& out) { out.write_failure(current_failure()); });
  }
}

void Services::log(const Json& head) const {
  const std::string level = string_in(head, "level");
  if (level == "verbose" && !host_.log.verbose()) return;
  const auto write = level == "error"     ? &Log::error
                     : level == "warning" ? &Log::warning
                                          : &Log::info;
  std::istringstream lines(string_in(head, "message"));
  for (std::string line; std::getline(lines, line);)
    (host_.log.*write)(text("model {}: {}", quote(model_), line));
}

void Services::change_metric(const Json& head) {
  MetricRegistry::Metric& metric = *metrics_.at(number_in(head, "number"));
  const std::string how = string_in(head, "how");
  const double value = as_number(require(head, "value"));
  const std::scoped_lock lock(metric.mutex);
  if (how == "observe") return metric.values.histogram.observe(value);
  metric.values.value = how == "set" ? value : metric.values.value + value;
}

void Services::answer(const Incoming& question, Outgoing& answer) {
  const Json& head = question.head();
  const std::string_view op = question.op();
  if (op == "is_ready") {
    answer.json.key("value").value(
        host_.models.is_ready(string_in(head, "model"), version_in(head)));
  } else if (op == "add_metric") {
    add_metric(head);
  } else if (op == "read_metric") {
    MetricRegistry::Metric& metric = *metrics_.at(number_in(head, "number"));
    const std::scoped_lock lock(metric.mutex);
    answer.json.key("value").value(metric.values.value);
  } else if (op == "fetch_tensor") {
    answer.json.key("outputs");
    answer.write_tensors({{"", gpu_tensors().find(number_in(head, "number"))}}, nullptr);
  } else if (op == "copy_tensor") {
    copy_on_gpu(head, answer);
  } else {
    reject("there is no service {}", quote(op));
  }
}

void Services::add_metric(const Json& head) {
  MetricRegistry::Labels labels;
  for (const auto& [name, value] : as_object(require(head, "labels"), "labels").GetObject())
    labels.emplace(as_string(name, "a label"), as_string(value, "a label's value"));
  std::vector<double> buckets;
  for (const Json& bound : as_array(require(head, "buckets"), "buckets"))
    buckets.push_back(as_number(bound));
  const MetricRegistry::Family family{string_in(head, "name"), string_in(head, "description"),
                                      static_cast<MetricRegistry::Kind>(number_in(head, "kind"))};
  metrics_.emplace(number_in(head, "number"), host_.metrics.find_or_add(family, labels, buckets));
}

/// Copies a numbered tensor into a block of the process's memory, or else a block into a new one.
void Services::copy_on_gpu(const Json& head, Outgoing& answer) {
  const auto gpu = static_cast<int>(number_in(head, "gpu"));
  const std::string handle = decode_base64(string_in(head, "handle")).value();
  if (!gpu_blocks_.contains(handle)) {
    gpu_blocks_.emplace(handle, open_shared_gpu_memory(std::as_bytes(std::span(handle)),
                                                       number_in(head, "block_bytes"), gpu));
  }
  const Tensor& block = gpu_blocks_.at(handle);
  const auto view = [&](DType dtype, const Shape& shape) {
    if (count_elements(shape) * size_of(dtype) > block.byte_count())
      reject("the block is too small");
    return Tensor(dtype, shape, block.data(), block.device());
  };
  if (find(head, "number") != nullptr) {
    const Tensor source = gpu_tensors().find(number_in(head, "number"));
    return copy(source, view(source.dtype(), source.shape()));
  }
  const DType dtype = from_wire_name(string_in(head, "datatype")).value();
  const Tensor own = copy_to(view(dtype, read_shape(require(head, "shape"))), block.device());
  answer.json.key("value").value(gpu_tensors().add(own));
}

void Services::infer(const Incoming& message, std::shared_ptr<const Span> trace) {
  const Json& head = message.head();
  const uint64_t question = number_in(head, "question");
  // Unset: wherever the model leaves them.
  std::optional<Device> device;
  if (find(head, "gpu") != nullptr) device = Device::cuda(static_cast<int>(number_in(head, "gpu")));
  if (flag_in(head, "on_cpu")) device = Device::cpu();

  Request request;
  request.id = string_in(head, "id");
  request.parameters = read_parameters(head);
  request.scheduling = read_scheduling(head);
  request.trace = std::move(trace);
  request.inputs = message.read_tensors(require(head, "inputs"), gpu_tensors());
  const ModelPtr model =
      host_.models.find(string_in(head, "model"), version_in(head), request.scheduling);
  const ModelConfig& config = model->config();
  for (const Json& name : as_array(require(head, "outputs"), "outputs"))
    request.outputs.push_back({require_output(config, as_string(name, "an output")).name});
  if (request.outputs.empty()) {
    for (const TensorSpec& output : config.outputs) request.outputs.push_back({output.name});
  }
  for (WantedOutput& output : request.outputs) output.may_stay_on_device = device != Device::cpu();

  const auto deliver = [mailbox = mailbox_, question, device](bool is_last, Response response) {
    mailbox->answer(question, is_last, [&](Outgoing& answer) {
      if (response.failure) return answer.write_failure(*response.failure);
      if (response.is_empty) return;
      for (auto& [name, tensor] : response.outputs) {
        if (device && device != tensor.device() && is_plain(tensor.dtype()))
          tensor = copy_to(tensor, *device);
      }
      answer.write_parameters(response.parameters);
      answer.json.key("outputs");
      answer.write_tensors(response.outputs, &mailbox->gpu_tensors);
    });
  };
  request.respond = std::bind_front(deliver, true);
  if (flag_in(head, "decoupled")) {
    request.respond_in_part = std::bind_front(deliver, false);
  } else if (config.is_decoupled) {
    reject("model {} is decoupled, so a call to it needs decoupled=True", quote(config.name));
  }
  request.abandoned = [mailbox = mailbox_, question] { return !mailbox->is_wanted(question); };
  mailbox_->set_wanted(question, true);
  model->submit(std::move(request));
}

/// On a thread of its own, so that the process's other messages are read meanwhile.
void Services::change_repository(const Incoming& message) {
  const Json& head = message.head();
  std::function<void(Outgoing&)> change;
  if (message.op() == "unload") {
    change = [this, name = string_in(head, "model"), with_members = flag_in(head, "dependents")](
                 Outgoing&) { host_.models.unload(name, with_members); };
  } else {
    change = [this, name = string_in(head, "model"), config = string_in(head, "config"),
              tensors = message.read_tensors(require(head, "inputs"), gpu_tensors())](Outgoing&) {
      Models::Files files;
      for (const auto& [path, bytes] : tensors)
        files[path] = {static_cast<const char*>(bytes.data()), bytes.byte_count()};
      host_.models.load(name, config.empty() ? std::nullopt : std::optional(config), files);
    };
  }
  if (!loads_) loads_.emplace(1);
  loads_->post([this, question = number_in(head, "question"), change = std::move(change)] {
    mailbox_->answer(question, true, change);
  });
}

}  // namespace headrace::server::python
