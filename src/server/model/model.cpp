#include "model/model.h"

#include <utility>

#include "model/signature.h"
#include "trace/span.h"

namespace headrace::server {

Model::Model(Parts parts, ResponseCache& cache, const MakeScheduler& make_scheduler)
    : parts_(std::move(parts)),
      cache_(cache),
      cache_owner_(cache.new_owner()),
      scheduler_(make_scheduler(parts_.config, *parts_.statistics)) {
  statistics()->set_buckets(config().request_buckets, config().first_response_buckets);
}

std::vector<uint64_t> Model::cache_owners() const {
  std::vector<uint64_t> owners = {cache_owner_};
  scheduler_->add_cache_owners(owners);
  return owners;
}

size_t Model::memory_bytes() const {
  size_t bytes = scheduler_->memory_bytes();
  for (const Session& session : sessions()) bytes += session.memory().total();
  return bytes;
}

void Model::submit(Request request) {
  const Time arrived = Clock::now();
  last_used_.store(arrived, std::memory_order_relaxed);
  if (request.trace) trace(request);
  if (config().preserve_ordering) request.respond = in_order(std::move(request.respond));

  std::optional<Failure> failure;
  try {
    if (config().is_decoupled) time_first_response(request, arrived);
    accept_inputs(config(), request);
    const bool may_cache = config().cache_responses && !request.scheduling.sequence;
    std::vector<uint64_t> owners = may_cache ? cache_owners() : std::vector<uint64_t>();
    if (const auto key = may_cache ? ResponseCache::key_of(owners, request) : std::nullopt) {
      if (std::optional<NamedTensors> outputs = cache_.find(*key)) {
        statistics()->record_cache_hit(Clock::now() - arrived);
        return request.respond({.outputs = std::move(*outputs)});
      }
      request.respond =
          cached(std::move(request.respond), *key, std::move(owners), Clock::now() - arrived);
    }
    if (config().sequence_batching && request.scheduling.starts) {
      request.respond = announced(std::move(request.respond), request.scheduling, arrived);
    }
  } catch (...) {
    failure = current_failure();
  }

  request.respond = counted(std::move(request.respond), arrived);
  if (failure) return request.respond({std::move(failure)});
  request.queued = Clock::now();
  try {
    scheduler_->enqueue(request);
  } catch (...) {
    request.respond({current_failure()});
  }
}

Model::Respond Model::in_order(Respond respond) {
  return [this, ticket = order_.take_ticket(), respond = std::move(respond)](Response response) {
    order_.deliver(ticket, [respond, response = std::move(response)] { respond(response); });
  };
}

Model::Respond Model::counted(Respond respond, Time arrived) {
  return [self = shared_from_this(), respond = std::move(respond), arrived](Response response) {
    self->statistics()->record_request(response, Clock::now() - arrived);
    respond(std::move(response));
  };
}

Model::Respond Model::cached(Respond respond, const ResponseCache::Key& key,
                             std::vector<uint64_t> owners, Duration lookup) {
  return [this, respond = std::move(respond), key, owners = std::move(owners),
          lookup](Response response) {
    if (!response.failure && response.parameters.empty()) {
      const Time start = Clock::now();
      try {
        // If a member has changed since the key was made, either version may have answered.
        if (cache_owners() == owners) cache_.insert(key, response.outputs);
      } catch (const Refusal& refusal) {
        // A member that has been unloaded meanwhile does not spoil the answer.
        if (refusal.status() != Status::not_found) response = {current_failure()};
      } catch (...) {
        response = {current_failure()};
      }
      statistics()->record_cache_miss(lookup + (Clock::now() - start));
    }
    respond(std::move(response));
  };
}

void Model::trace(Request& request) const {
  request.trace = request.trace->start_child(config().name, version(), request.id);
  request.respond = [span = request.trace,
                     respond = std::move(request.respond)](Response response) {
    span->finish(response);
    respond(std::move(response));
  };
}

void Model::time_first_response(Request& request, Time arrived) {
  if (!request.respond_in_part) {
    refuse(Status::unsupported,
           "model {} is decoupled, and its responses need a gRPC stream or generate_stream",
           quote(config().name));
  }
  const auto is_first = std::make_shared<bool>(true);
  for (Respond* respond : {&request.respond_in_part, &request.respond}) {
    *respond = [this, is_first, arrived, next = std::move(*respond)](Response response) {
      if (!response.failure && !response.is_empty && std::exchange(*is_first, false))
        statistics()->record_first_response(Clock::now() - arrived);
      next(std::move(response));
    };
  }
}

Model::Respond Model::announced(Respond respond, const Scheduling& scheduling, Time arrived) {
  return [this, respond = std::move(respond), scheduling, arrived](Response response) {
    if (!response.failure) parts_.sequence_started(*this, scheduling, arrived);
    respond(std::move(response));
  };
}

}  // namespace headrace::server
