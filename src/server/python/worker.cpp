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
                        const Placement& placement, Time deadline) {
  deadline_ = deadline;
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
  deadline_ = kNever;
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

Payload Worker::make_call(std::span<const Request> batch, uint64_t key) {
  return Outgoing::make("execute", [&](Outgoing& out) {
    out.json.key("requests").objects(batch, [&](const Request& request) {
      write_request(out, request, key++);
    });
  });
}

std::optional<Failure> Worker::take_reply(const Incoming& reply) {
  std::optional<Failure> failure = read_failure(reply.head());
  if (!failure) open_->take_returned(reply);
  return failure;
}

std::vector<Response> Worker::end_call(std::span<const Request> batch,
                                       const std::optional<Failure>& failure, Time start,
                                       const Timing& timing, Statistics& statistics) {
  constexpr auto kQuick = std::chrono::microseconds(250);
  std::vector<Response> responses = open_->end_call(failure);
  is_quick_ = !failure && timing.infer < kQuick && !config_->is_decoupled;
  if (failure) return responses;
  int64_t rows = 0;
  for (size_t i = 0; i < batch.size(); ++i) {
    rows += batch[i].rows;
    responses[i].timing = timing;
    responses[i].timing.queue = start - batch[i].queued;
  }
  statistics.record_execution(rows, timing);
  return responses;
}

std::optional<std::vector<Response>> Worker::execute(std::span<const Request> batch,
                                                     Statistics& statistics) {
  const Time start = Clock::now();
  const uint64_t key = open_->begin_call(batch);
  Time encoded = start, replied = start;
  std::optional<Failure> failure;
  auto outcome = Connection::Outcome::replied;
  try {
    const Payload message = make_call(batch, key);
    encoded = Clock::now();
    outcome = connection_.call(message, [&](const Incoming& reply) {
      replied = Clock::now();
      failure = take_reply(reply);
    });
  } catch (...) {
    failure = current_failure();
  }
  if (outcome != Connection::Outcome::replied) failure = connection_.ending();
  const Timing timing{{}, encoded - start, replied - encoded, Clock::now() - replied};
  std::vector<Response> responses = end_call(batch, failure, start, timing, statistics);
  if (outcome == Connection::Outcome::unsent) return std::nullopt;
  // It may have ended just after its reply, when these requests were still the call's to answer.
  if (is_ending_) open_->fail_all(connection_.ending());
  return responses;
}

size_t Worker::execute_in_turn(std::span<const Request> requests, Statistics& statistics) {
  Time start = Clock::now();
  const uint64_t first_key = open_->begin_call(requests.first(1));
  Payload messages;
  try {
    for (size_t i = 0; i < requests.size(); ++i)
      std::ranges::move(make_call(requests.subspan(i, 1), first_key + i),
                        std::back_inserter(messages));
  } catch (...) {
    open_->end_call(current_failure());
    throw;
  }
  size_t answered = 0;
  const auto respond = [&](const std::optional<Failure>& failure) {
    const Time began = std::exchange(start, Clock::now());
    const std::span batch = requests.subspan(answered++, 1);
    Response response =
        std::move(end_call(batch, failure, began, {.infer = start - began}, statistics).front());
    if (!response.is_deferred) batch.front().respond(std::move(response));
  };
  const auto take_next = [&](const Incoming& reply) {
    respond(take_reply(reply));
    if (answered < requests.size()) open_->begin_sent_call(requests.subspan(answered, 1));
  };
  switch (connection_.call(messages, take_next, requests.size())) {
    case Connection::Outcome::replied: break;
    case Connection::Outcome::unanswered: respond(connection_.ending()); break;
    case Connection::Outcome::unsent: open_->end_call(connection_.ending()); break;
  }
  return answered;
}

void Worker::abort() {
  if (!is_initialized_ || !open_->close()) kill(unloaded_by_force());
}

void Worker::finalize() {
  deadline_ = Clock::now() + std::chrono::seconds(host_.options.python.cancel_timeout_seconds);
  call(Outgoing::make("finalize", [](Outgoing&) {}));
}

void Worker::received(const Incoming& message) {
  if (message.op() == "response") return open_.value().take_sent(message);
  const Json* parent = find(message.head(), "traced_key");
  services_.serve(message, parent ? open_.value().trace_of(as_unsigned(*parent, "key")) : nullptr);
}

void Worker::tick() {
  if (Clock::now() > deadline_.load()) kill({Status::internal, "it took too long"});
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
