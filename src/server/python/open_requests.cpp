#include "python/open_requests.h"

#include <algorithm>

#include "model/parameters_json.h"
#include "model/signature.h"

namespace headrace::server::python {

/// The bytes of one request's responses that have not yet left the server.
class OpenRequests::Backlog : public std::enable_shared_from_this<Backlog> {
 public:
  explicit Backlog(ByteBudget& budget) : limit_(budget.limit() / 4), share_(budget) {}

  /// Counts the response until the result is dropped. Refuses if too much is waiting already.
  std::shared_ptr<void> add(const Response& response) {
    constexpr size_t kBookkeeping = 1024, kUncounted = 1 << 20;
    size_t bytes = kBookkeeping;
    for (const auto& [name, tensor] : response.outputs) bytes += bytes_of(tensor, 0);
    {
      const std::scoped_lock lock(mutex_);
      if (bytes_ + bytes > kUncounted) {
        if (bytes_ > std::max(limit_, kUncounted)) {
          refuse(Status::unavailable,
                 "the client has fallen {} bytes behind the model's responses, which is over a "
                 "quarter of --max-pending-bytes",
                 bytes_);
        }
        share_.resize(bytes_ + bytes);
        counted_ = bytes_ + bytes;
      }
      bytes_ += bytes;
    }
    return {nullptr, [self = shared_from_this(), bytes](void*) { self->remove(bytes); }};
  }

 private:
  void remove(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    bytes_ -= bytes;
    counted_ = std::min(counted_, bytes_);
    share_.resize(counted_);
  }

  const size_t limit_;
  std::mutex mutex_;
  ByteBudget::Share share_;
  size_t bytes_ = 0, counted_ = 0;
};

uint64_t OpenRequests::begin_call(std::span<const Request> batch) {
  const std::scoped_lock lock(mutex_);
  if (is_closed_) throw Refusal(unloaded_by_force());
  // Such requests have left the queue, whose limit thus no longer bounds them.
  if (kept_ >= host_.options.max_queue_size) {
    refuse(Status::unavailable, "model {} is still answering {} requests", quote(config_.name),
           kept_);
  }
  add(batch);
  return first_in_call_;
}

void OpenRequests::begin_sent_call(std::span<const Request> batch) {
  const std::scoped_lock lock(mutex_);
  add(batch);
}

void OpenRequests::add(std::span<const Request> batch) {
  call_began_ = Clock::now();
  for (const Request& request : batch)
    open_.emplace_hint(open_.end(), next_key_++, Open{.request = &request, .started = call_began_});
}

void OpenRequests::take_returned(const Incoming& reply) {
  const std::scoped_lock lock(mutex_);
  for (const Json& fields : as_array(require(reply.head(), "responses"), "responses")) {
    Open& open = open_.at(number_in(fields, "key"));
    open.is_finished = true;
    if (open.request != nullptr) open.returned = read_response(reply, fields, *open.request);
  }
}

std::vector<Response> OpenRequests::end_call(const std::optional<Failure>& failure) {
  const std::scoped_lock lock(mutex_);
  std::vector<Response> responses;
  responses.reserve(next_key_ - first_in_call_);
  for (auto next = open_.lower_bound(first_in_call_); next != open_.end();) {
    const auto entry = next++;
    Open& open = entry->second;
    if (open.returned) {
      responses.push_back(std::move(*open.returned));
    } else if (open.request != nullptr && failure) {
      responses.push_back({failure});
    } else {
      responses.push_back({.is_deferred = true});
    }
    if (open.is_finished || failure) {
      open_.erase(entry);
    } else if (open.request != nullptr) {
      open.kept = std::make_unique<Request>(*open.request);
      open.kept->inputs.clear();
      open.request = open.kept.get();
      ++kept_;
    }
  }
  first_in_call_ = next_key_;
  call_began_ = call_abandoned_ = kNever;
  return responses;
}

void OpenRequests::take_sent(const Incoming& message) {
  const Json& fields = message.head();
  const uint64_t key = number_in(fields, "key");
  const std::scoped_lock lock(mutex_);
  const auto entry = open_.find(key);
  if (entry == open_.end()) return;
  Open& open = entry->second;
  open.is_finished = flag_in(fields, "final");
  if (open.request != nullptr) {
    Response response = read_response(message, fields, *open.request);
    if (open.is_finished) {
      answer(open, std::move(response));
    } else {
      try {
        if (!open.backlog) open.backlog = std::make_shared<Backlog>(host_.pending_bytes);
        response.backlog = open.backlog->add(response);
        open.request->respond_in_part(std::move(response));
      } catch (const Refusal&) {
        answer(open, {current_failure()});
        cancel(open);
      }
    }
  }
  if (open.is_finished && !is_in_call(key)) open_.erase(entry);
}

void OpenRequests::fail_all(const Failure& failure) {
  const std::scoped_lock lock(mutex_);
  for (auto entry = open_.begin(); entry != open_.end() && !is_in_call(entry->first);) {
    if (entry->second.request != nullptr) answer(entry->second, {failure});
    entry = open_.erase(entry);
  }
}

Response OpenRequests::read_response(const Incoming& message, const Json& fields,
                                     const Request& request) const {
  Response response{read_failure(fields)};
  const Json* outputs = find(fields, "outputs");
  response.is_empty = outputs == nullptr && !response.failure;
  if (outputs == nullptr) return response;
  try {
    response.parameters = read_parameters(fields);
    const NamedTensors made = message.read_tensors(*outputs, gpu_tensors_);
    for (const WantedOutput& wanted : request.outputs) {
      const auto found = made.find(wanted.name);
      if (found == made.end()) continue;
      Tensor tensor = wanted.may_stay_on_device ? found->second : on_host(found->second);
      if (const TensorSpec* spec = find_spec(config_.outputs, wanted.name))
        tensor = as_client_sees(config_, *spec, tensor);
      response.outputs.emplace(wanted.name, std::move(tensor));
    }
    if (!config_.sequence_batching) return response;
    for (const SequenceBatching::State& state : config_.sequence_batching->states) {
      if (!made.contains(state.output))
        refuse(Status::internal, "the response lacks the state {}", quote(state.output));
    }
    return response;
  } catch (...) {
    return {current_failure()};
  }
}

void OpenRequests::answer(Open& open, Response response) {
  const Request& request = *std::exchange(open.request, nullptr);
  response.timing = {.queue = open.started - request.queued, .infer = Clock::now() - open.started};
  request.respond(std::move(response));
  if (open.kept) --kept_;
  open.kept.reset();
}

void OpenRequests::cancel(Open& open) { open.is_cancelled = has_newly_cancelled_ = true; }

OpenRequests::Review OpenRequests::review() {
  const std::scoped_lock lock(mutex_);
  bool call_is_awaited = false;
  std::vector<uint64_t> cancelled;
  for (auto& [key, open] : open_) {
    if (open.request != nullptr && !open.is_cancelled && open.request->abandoned()) cancel(open);
    if (open.is_cancelled) cancelled.push_back(key);
    if (open.is_cancelled && open.kept) answer(open, {client_gone()});
    call_is_awaited |= is_in_call(key) && open.request != nullptr && !open.is_cancelled;
  }

  Review review;
  if (std::exchange(has_newly_cancelled_, false)) review.cancelled = std::move(cancelled);
  if (call_began_ == kNever) return review;
  const Time now = Clock::now();
  if (!call_is_awaited) call_abandoned_ = std::min(call_abandoned_, now);
  const PythonOptions& options = host_.options.python;
  if (const int limit = options.execute_timeout_seconds;
      limit > 0 && now - call_began_ > std::chrono::seconds(limit)) {
    review.hang = {Status::internal,
                   text("the model's Python process was killed, since execute ran for over {} s "
                        "(execute-timeout-seconds)",
                        limit)};
  } else if (!call_is_awaited &&
             now - call_abandoned_ > std::chrono::seconds(options.cancel_timeout_seconds)) {
    review.hang = {Status::internal,
                   text("the model's Python process was killed, since execute ran on for {} s "
                        "with no client waiting (cancel-timeout-seconds)",
                        options.cancel_timeout_seconds)};
  }
  return review;
}

bool OpenRequests::close() {
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
  return kept_ == 0 && call_began_ == kNever;
}

std::shared_ptr<const Span> OpenRequests::trace_of(uint64_t key) const {
  const std::scoped_lock lock(mutex_);
  const auto entry = open_.find(key);
  const Request* request = entry == open_.end() ? nullptr : entry->second.request;
  return request != nullptr ? request->trace : nullptr;
}

}  // namespace headrace::server::python
