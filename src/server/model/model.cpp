#include "model/model.h"

#include <utility>

#include "model/signature.h"

namespace headrace::server {

Model::Model(Parts parts, ResponseCache& cache, const MakeScheduler& make_scheduler)
    : parts_(std::move(parts)),
      cache_(cache),
      cache_owner_(cache.new_owner()),
      scheduler_(make_scheduler(parts_.config, *parts_.statistics)) {}

std::vector<uint64_t> Model::cache_owners() const {
  std::vector<uint64_t> owners = {cache_owner_};
  scheduler_->add_cache_owners(owners);
  return owners;
}

void Model::submit(Request request) {
  const Time arrived = Clock::now();
  if (config().preserve_ordering) request.respond = in_order(std::move(request.respond));

  std::optional<Failure> failure;
  try {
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
    if (!response.failure) {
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

Model::Respond Model::announced(Respond respond, const Scheduling& scheduling, Time arrived) {
  return [this, respond = std::move(respond), scheduling, arrived](Response response) {
    if (!response.failure) parts_.sequence_started(*this, scheduling, arrived);
    respond(std::move(response));
  };
}

}  // namespace headrace::server
