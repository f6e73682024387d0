#include "model/batcher.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "model/queue.h"
#include "model/quick_shapes.h"
#include "model/session_instance.h"

namespace headrace::server {
namespace {

/// How often the requests that wait are searched for those whose clients have gone.
constexpr auto kSweepInterval = std::chrono::milliseconds(500);

void fail_all(std::span<const Request> requests, const Failure& failure) {
  for (const Request& request : requests) request.respond({failure});
}

void fail_as_timed_out(std::span<const Request> requests) {
  if (requests.empty()) return;
  fail_all(requests, {Status::unavailable, "the request timed out in the queue"});
}

/// Several fit in any socket's buffer, so that sending them never waits for the first to be run.
bool is_small(const Request& request) {
  constexpr size_t kMostBytes = 2048, kBytesForEach = 64;
  size_t bytes = request.id.size() + request.parameters.byte_count();
  for (const auto& [name, tensor] : request.inputs) bytes += bytes_of(tensor, kBytesForEach);
  return bytes <= kMostBytes;
}

struct Instances {
  std::vector<std::unique_ptr<Instance>> all;
  /// The last so many of them. A spare keeps a GPU busy while the others copy in and out. It takes
  /// only full batches, so that it never splits one.
  size_t spares = 0;
  /// Set if a quick request may run on its caller's thread, for which the first will do.
  std::optional<Session> cpu_session = {};
};

class Batcher final : public Scheduler {
 public:
  Batcher(const ModelConfig& config, Statistics& statistics, Instances instances,
          size_t max_queue_size)
      : config_(config),
        statistics_(statistics),
        is_stateful_(config.sequence_batching && config.sequence_batching->stateful_instances > 0),
        queue_(config.sequence_batching ? make_sequence_queue(config, max_queue_size)
                                        : make_dynamic_queue(config, max_queue_size)),
        instances_(std::move(instances.all)),
        first_spare_(instances_.size() - instances.spares),
        cpu_session_(std::move(instances.cpu_session)) {}

  /// Requests keep their model alive, so none is left by now.
  ~Batcher() override {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
    for_instances_.notify_all();
    for_spares_.notify_all();
    for_watcher_.notify_all();
  }

  /// Not in the constructor, so that the destructor stops the others if a thread cannot start.
  void start() {
    threads_.emplace_back([this] { watch_queue(); });
    for (size_t i = 0; i < instances_.size(); ++i) threads_.emplace_back([this, i] { serve(i); });
  }

  void enqueue(Request& request) override {
    std::unique_lock lock(mutex_);
    if (aborted_) throw Refusal(unloaded_by_force());
    const bool run_here =
        cpu_session_ && queue_->size() == 0 && quick_shapes_.contains(request.inputs);
    const Time now = request.queued;
    queue_->admit(request);
    Work work = run_here ? queue_->take({Clock::now(), hurried_}) : Work();
    if (work.batch.empty()) watch_by(std::min(queue_->next_timeout(), now + kSweepInterval));
    lock.unlock();
    if (work.batch.empty()) wake();
    if (run_here) perform(*instances_.front(), work, Thread::borrowed);
  }

  void hurry() override {
    const std::scoped_lock lock(mutex_);
    hurried_ = true;
    wake();
  }

  /// The instances fail what waits, each request as its run begins.
  void abort() override {
    aborted_ = true;
    for (const auto& instance : instances_) instance->abort();
    hurry();
  }

  bool is_broken() const override {
    return std::ranges::all_of(instances_, [](const auto& instance) {
      return instance->state() == Instance::State::broken;
    });
  }

  size_t memory_bytes() const override {
    size_t bytes = 0;
    for (const auto& instance : instances_) bytes += instance->memory_bytes();
    return bytes;
  }

  void supersede(const Restart& restart) override {
    const std::scoped_lock lock(mutex_);
    queue_->supersede(restart);
    if (queue_->size() > 0) wake();
  }

  size_t waiting() const override {
    const std::scoped_lock lock(mutex_);
    return queue_->size();
  }

  bool holds(const SequenceId& sequence) const override {
    const std::scoped_lock lock(mutex_);
    return queue_->holds(sequence);
  }

  bool has_sequences() const override {
    const std::scoped_lock lock(mutex_);
    return queue_->has_sequences();
  }

 private:
  /// A network thread that is borrowed for a quick request has other connections to see to.
  enum class Thread : bool { own, borrowed };

  void wake() {
    if (is_stateful_) return for_instances_.notify_all();
    for_instances_.notify_one();
    for_spares_.notify_one();
  }

  void serve(size_t index) {
    while (std::optional<Work> work = wait_for_work(index))
      perform(*instances_[index], *work, Thread::own);
  }

  void perform(Instance& instance, Work& work, Thread thread) {
    fail_as_timed_out(work.timed_out);
    drop_abandoned(work.batch);
    if (work.batch.empty()) return;
    if (work.is_in_turn) return instance.run_in_turn(work.batch, statistics_);
    run(instance, work.batch, thread);
  }

  /// Requests wait for an instance that is restarting, and fail only if none can.
  bool is_in_service(const Instance& instance) const {
    return instance.state() == Instance::State::ready || aborted_ || is_broken();
  }

  Work take_work(size_t index, bool in_service) {
    Demand demand{Clock::now(), hurried_, index >= first_spare_, aborted_, index};
    if (!is_stateful_) return in_service ? queue_->take(demand) : Work();
    for (const auto& instance : instances_) demand.in_service.push_back(is_in_service(*instance));
    return queue_->take(demand);
  }

  /// A quick instance takes the next requests too, and so wakes once for them all. With another
  /// instance, that could leave them stuck behind one that hangs.
  void add_those_behind(Work& work) {
    constexpr size_t kMostRequests = 16;
    if (!config_.is_first_come_first_served || instances_.size() > 1 || work.batch.empty() ||
        queue_->size() == 0 || !instances_.front()->is_quick() || !is_small(work.batch.front())) {
      return;
    }
    while (work.batch.size() < kMostRequests && queue_->size() > 0 && is_small(*queue_->next())) {
      work.batch.push_back(std::move(queue_->take({Clock::now()}).batch.front()));
      work.is_in_turn = true;
    }
  }

  std::optional<Work> wait_for_work(size_t index) {
    constexpr auto kRestartCheckInterval = std::chrono::milliseconds(10);
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      const bool in_service = is_in_service(*instances_[index]);
      Work work = take_work(index, in_service);
      add_those_behind(work);
      if (!work.batch.empty() || !work.timed_out.empty()) {
        if (queue_->size() > 0) wake();
        return work;
      }
      if (!in_service) {
        // It may have been woken in place of one that can work.
        if (queue_->size() > 0) for_instances_.notify_one();
        work.look_again = Clock::now() + kRestartCheckInterval;
      }
      auto& wakeup = in_service && index < first_spare_ ? for_instances_ : for_spares_;
      wakeup.wait_until(lock, work.look_again);
    }
    return std::nullopt;
  }

  /// Needs the lock.
  void watch_by(Time due) {
    if (due >= next_watch_) return;
    next_watch_ = due;
    for_watcher_.notify_one();
  }

  /// Ends requests on time, and frees their memory, however long the instances are busy.
  void watch_queue() {
    std::unique_lock lock(mutex_);
    Time last_sweep = Clock::now();
    while (!stopping_) {
      const Time now = Clock::now();
      if (now < next_watch_) {
        for_watcher_.wait_until(lock, Time(next_watch_));
        continue;
      }
      std::vector<Request> timed_out = queue_->take_timed_out(now), abandoned;
      if (now >= last_sweep + kSweepInterval) {
        last_sweep = now;
        abandoned = queue_->take_if([now](const Request& it) { return is_abandoned(it, now); });
      }
      next_watch_ = kNever;
      if (queue_->size() > 0) {
        next_watch_ = std::min(queue_->next_timeout(), last_sweep + kSweepInterval);
        wake();  // What is left may make another batch.
      }
      lock.unlock();
      fail_as_timed_out(std::exchange(timed_out, {}));
      fail_all(std::exchange(abandoned, {}), client_gone());
      lock.lock();
    }
  }

  static bool is_abandoned(const Request& request, Time now) {
    return now - request.queued >= kClientCheckInterval && request.abandoned();
  }

  /// A sequence's request starts regardless, since its client need not wait for each answer.
  void drop_abandoned(std::vector<Request>& batch) const {
    if (config_.sequence_batching) return;
    const Time now = Clock::now();
    std::erase_if(batch, [&](const Request& request) {
      if (!is_abandoned(request, now)) return false;
      request.respond({client_gone()});
      return true;
    });
  }

  /// Only a run that succeeds has shown how long its shapes take.
  void learn_from(const Request& request, const Response& response, Thread thread) {
    if (!cpu_session_ || cost_follows_from_values_ || response.failure) return;
    const Timing& timing = response.timing;
    const bool was_quick = timing.input + timing.infer + timing.output <= QuickShapes::kQuick;
    if (was_quick && thread == Thread::borrowed) return;
    std::unique_lock lock(mutex_);
    if (!was_quick) return quick_shapes_.erase(request.inputs);
    if (quick_shapes_.contains(request.inputs)) return;
    lock.unlock();
    if (!cost_follows_from_shapes(*cpu_session_, request.inputs)) {
      cost_follows_from_values_ = true;
      return;
    }
    lock.lock();
    quick_shapes_.insert(request.inputs);
  }

  std::function<void()> under_lock(std::function<void()> undo) {
    return [this, undo = std::move(undo)] {
      const std::scoped_lock lock(mutex_);
      undo();
      wake();
    };
  }

  static void offer_outputs(std::span<const Request> batch, std::span<Response> responses) {
    for (size_t i = 0; i < batch.size(); ++i) {
      if (responses[i].failure || responses[i].is_deferred || !batch[i].take_outputs) continue;
      try {
        batch[i].take_outputs(responses[i].outputs);
      } catch (...) {
        responses[i] = {current_failure()};
      }
    }
  }

  void run(Instance& instance, const std::vector<Request>& batch, Thread thread) {
    std::vector<Response> responses = instance.run(batch, statistics_);
    if (batch.size() == 1) learn_from(batch.front(), responses.front(), thread);
    offer_outputs(batch, responses);
    std::vector<Request> stranded;
    {
      const std::scoped_lock lock(mutex_);
      stranded = queue_->settle(batch, responses);
      responses.back().thread_is_free = thread == Thread::own && queue_->size() == 0;
    }
    for (size_t i = 0; i < batch.size(); ++i) {
      if (responses[i].is_deferred) continue;
      if (responses[i].undo) responses[i].undo = under_lock(std::move(responses[i].undo));
      batch[i].respond(std::move(responses[i]));
    }
    for (const Request& request : stranded) {
      request.respond(
          {Failure{Status::invalid_argument,
                   "the request that was to start this sequence failed, or its state was lost"}});
    }
  }

  const ModelConfig& config_;
  Statistics& statistics_;
  const bool is_stateful_;
  mutable std::mutex mutex_;
  std::condition_variable for_instances_, for_spares_, for_watcher_;
  const std::unique_ptr<Queue> queue_;
  const std::vector<std::unique_ptr<Instance>> instances_;
  const size_t first_spare_;
  const std::optional<Session> cpu_session_;
  QuickShapes quick_shapes_;
  std::atomic<bool> cost_follows_from_values_ = false;
  Time next_watch_ = kNever;
  std::atomic<bool> aborted_ = false;
  bool hurried_ = false, stopping_ = false;
  std::vector<std::jthread> threads_;
};

std::unique_ptr<Scheduler> start_batcher(const ModelConfig& config, Statistics& statistics,
                                         Instances instances, size_t max_queue_size) {
  auto batcher =
      std::make_unique<Batcher>(config, statistics, std::move(instances), max_queue_size);
  batcher->start();
  return batcher;
}

}  // namespace

std::unique_ptr<Scheduler> make_batcher(const ModelConfig& config, Statistics& statistics,
                                        const std::vector<InstanceGroup>& groups,
                                        size_t max_queue_size) {
  Instances instances;
  const auto add = [&](const InstanceGroup& group) {
    instances.all.push_back(std::make_unique<SessionInstance>(config, group.session));
  };
  for (const InstanceGroup& group : groups) {
    for (int i = 0; i < group.count; ++i) add(group);
  }
  for (const InstanceGroup& group : groups) {
    if (group.session.device() == Device::cpu()) continue;
    add(group);
    ++instances.spares;
  }
  if (groups.size() == 1 && instances.spares == 0 && !config.sequence_batching)
    instances.cpu_session = groups.front().session;
  return start_batcher(config, statistics, std::move(instances), max_queue_size);
}

std::unique_ptr<Scheduler> make_batcher(const ModelConfig& config, Statistics& statistics,
                                        std::vector<std::unique_ptr<Instance>> instances,
                                        size_t max_queue_size) {
  return start_batcher(config, statistics, {std::move(instances)}, max_queue_size);
}

}  // namespace headrace::server
