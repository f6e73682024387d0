#include "python/worker.h"

#include <algorithm>

#include "trace/span.h"

namespace headrace::server::python {

Worker::Worker(const Launch& launch, const Host& host)
    : launch_(launch),
      host_(host),
      services_(launch.model, host,
                [this](Payload message) { connection_.notify(std::move(message)); }),
      connection_(launch.command, *this) {}

void Worker::call(const Payload& message, const std::function<void(const Json&)>& take_reply) {
  std::optional<Failure> failure;
  const Connection::Outcome outcome = connection_.call(message, [&](const Incoming& reply) {
    failure = read_failure(reply.head());
    if (!failure && take_reply) take_reply(reply.head());
  });
  if (outcome != Connection::Outcome::replied) failure = connection_.ending();
  if (failure) throw Refusal(*failure);
}

void Worker::write_location(JsonWriter& json) const {
  json.key("folder").value(launch_.folder.string());
  json.key("version").value(std::to_string(launch_.version));
  json.key("file").value(launch_.file.string());
}

std::optional<std::string> Worker::auto_complete(const std::string& config_json) {
  const Payload message = Outgoing::make("auto_complete", [&](Outgoing& out) {
    write_location(out.json);
    out.json.key("config").value(config_json);
  });
  std::optional<std::string> completed;
  call(message, [&](const Json& reply) {
    if (find(reply, "config") != nullptr) completed = string_in(reply, "config");
  });
  return completed;
}

void Worker::initialize(const ModelConfig& config, const std::string& config_json,
                        const Placement& placement) {
  config_ = &config;
  open_.emplace(config, host_, services_.gpu_tensors());
  is_initialized_ = true;
  call(Outgoing::make("initialize", [&](Outgoing& out) {
    write_location(out.json);
    out.json.key("arguments").object([&] {
      out.json.key("model_config").value(config_json);
      out.json.key("model_instance_kind").value(placement.kind);
      out.json.key("model_instance_name").value(placement.name);
      out.json.key("model_instance_device_id").value(std::to_string(placement.device));
      out.json.key("model_repository").value(launch_.folder.string());
      out.json.key("model_version").value(std::to_string(launch_.version));
      out.json.key("model_name").value(launch_.model);
    });
  }));
}

void Worker::write_request(Outgoing& message, const Request& request, uint64_t key) {
  JsonWriter& json = message.json;
  json.key("key").value(key);
  json.key("inputs");
  message.write_tensors(request.inputs,
                        launch_.takes_gpu_inputs ? &services_.gpu_tensors() : nullptr);
  json.key("outputs").array([&] {
    for (const WantedOutput& output : request.outputs) json.value(output.name);
  });
  if (!request.id.empty()) json.key("id").value(request.id);
  message.write_parameters(request.parameters);
  const Scheduling& scheduling = request.scheduling;
  if (scheduling.sequence) {
    json.key("sequence");
    std::visit([&](const auto& id) { json.value(id); }, *scheduling.sequence);
    json.key("flags").value((scheduling.starts ? kSequenceStart : 0) |
                            (scheduling.ends ? kSequenceEnd : 0));
  }
  if (config_->sequence_batching) json.key("slot").value(request.slot);
  if (scheduling.timeout != Duration())
    json.key("timeout").value(scheduling.timeout.count() / 1000);
  if (request.trace) json.key("traceparent").value(request.trace->traceparent());
}

std::optional<std::vector<Response>> Worker::execute(std::span<const Request> batch,
                                                     Statistics& statistics) {
  const Time start = Clock::now();
  uint64_t key = open_->begin_call(batch);
  Time encoded = start, replied = start;
  std::optional<Failure> failure;
  auto outcome = Connection::Outcome::replied;
  try {
    const Payload message = Outgoing::make("execute", [&](Outgoing& out) {
      out.json.key("requests").objects(batch, [&](const Request& request) {
        write_request(out, request, key++);
      });
    });
    encoded = Clock::now();
    outcome = connection_.call(message, [&](const Incoming& reply) {
      replied = Clock::now();
      failure = read_failure(reply.head());
      if (!failure) open_->take_returned(reply);
    });
  } catch (...) {
    failure = current_failure();
  }
  if (outcome != Connection::Outcome::replied) failure = connection_.ending();
  std::vector<Response> responses = open_->end_call(failure);
  if (outcome == Connection::Outcome::unsent) return std::nullopt;
  if (failure) return responses;
  // It may have ended just after its reply, when these requests were still the call's to answer.
  if (is_ending_) open_->fail_all(connection_.ending());

  int64_t rows = 0;
  for (const Request& request : batch) rows += request.rows;
  Timing timing{{}, encoded - start, replied - encoded, Clock::now() - replied};
  statistics.record_execution(rows, timing);
  for (size_t i = 0; i < batch.size(); ++i) {
    timing.queue = start - batch[i].queued;
    responses[i].timing = timing;
  }
  return responses;
}

void Worker::abort() {
  if (!is_initialized_ || !open_->close()) kill(unloaded_by_force());
}

void Worker::finalize() {
  finalize_by_ = Clock::now() + std::chrono::seconds(host_.options.python.cancel_timeout_seconds);
  call(Outgoing::make("finalize", [](Outgoing&) {}));
}

void Worker::received(const Incoming& message) {
  if (message.op() == "response") return open_.value().take_sent(message);
  const Json* parent = find(message.head(), "traced_key");
  services_.serve(message, parent ? open_.value().trace_of(as_unsigned(*parent, "key")) : nullptr);
}

void Worker::tick() {
  if (Clock::now() > finalize_by_.load()) kill({Status::internal, "it took too long"});
  if (!is_initialized_) return;
  const OpenRequests::Review review = open_->review();
  if (review.cancelled) {
    connection_.notify(Outgoing::make(
        "cancelled", [&](Outgoing& out) { out.json.key("keys").values(*review.cancelled); }));
  }
  if (review.hang) kill(*review.hang);
}

void Worker::ended(const Failure& why) {
  is_ending_ = true;
  services_.close();
  if (is_initialized_) open_->fail_all(why);
}

}  // namespace headrace::server::python
