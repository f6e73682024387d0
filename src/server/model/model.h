#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "model/config.h"
#include "model/response_cache.h"
#include "model/response_order.h"
#include "model/scheduler.h"
#include "model/statistics.h"

namespace headrace::server {

/// One loaded version of a model. Its requests keep it alive until they are answered.
class Model : public std::enable_shared_from_this<Model> {
 public:
  using MakeScheduler = std::function<std::unique_ptr<Scheduler>(const ModelConfig&, Statistics&)>;
  /// Is told of each sequence that a model has started, and when its first request arrived.
  using SequenceStarted = std::function<void(const Model&, const Scheduling&, Time)>;

  struct Parts {
    ModelConfig config;
    int64_t version;
    std::vector<Session> sessions;
    std::shared_ptr<Statistics> statistics;
    SequenceStarted sequence_started;
  };

  Model(Parts parts, ResponseCache& cache, const MakeScheduler& make_scheduler);

  const ModelConfig& config() const { return parts_.config; }
  int64_t version() const { return parts_.version; }
  /// One for each device that it runs on.
  const std::vector<Session>& sessions() const { return parts_.sessions; }
  const std::shared_ptr<Statistics>& statistics() const { return parts_.statistics; }
  Scheduler& scheduler() const { return *scheduler_; }
  /// On all devices together.
  size_t memory_bytes() const;
  Time last_used() const { return last_used_; }
  /// The size of its last answer to a client, as a guess at the next.
  size_t answer_bytes() const { return answer_bytes_; }
  void note_answer(size_t bytes) { answer_bytes_.store(bytes, std::memory_order_relaxed); }

  /// Its own number in the cache, then its members', so that a member's reload changes its keys.
  std::vector<uint64_t> cache_owners() const;

  /// Never throws: whatever happens, the request is answered once.
  void submit(Request request);

 private:
  using Respond = std::function<void(Response)>;

  Respond in_order(Respond respond);
  Respond counted(Respond respond, Time arrived);
  Respond cached(Respond respond, const ResponseCache::Key& key, std::vector<uint64_t> owners,
                 Duration lookup);
  void trace(Request& request) const;
  void time_first_response(Request& request, Time arrived);
  Respond announced(Respond respond, const Scheduling& scheduling, Time arrived);

  const Parts parts_;
  ResponseCache& cache_;
  const uint64_t cache_owner_;
  ResponseOrder order_;
  std::atomic<Time> last_used_ = Clock::now();
  std::atomic<size_t> answer_bytes_ = 0;
  const std::unique_ptr<Scheduler> scheduler_;
};

using ModelPtr = std::shared_ptr<Model>;

}  // namespace headrace::server
