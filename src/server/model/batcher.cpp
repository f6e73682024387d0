#include "model/batcher.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "model/batch.h"
#include "model/queue.h"
#include "model/quick_shapes.h"
#include "model/signature.h"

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

class Batcher final : public Scheduler {
 public:
  Batcher(const ModelConfig& config, Statistics& statistics,
          const std::vector<InstanceGroup>& groups, size_t max_queue_size)
      : config_(config),
        statistics_(statistics),
        queue_(config.sequence_batching ? make_sequence_queue(config, max_queue_size)
                                        : make_dynamic_queue(config, max_queue_size)) {
    const Session& first = groups.front().session;
    if (groups.size() == 1 && first.device() == Device::cpu() && !config.sequence_batching)
      cpu_session_ = first;
    threads_.emplace_back([this] { watch_queue(); });
  }

  /// Requests keep their model alive, so none is left by now.
  ~Batcher() override {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
    for_instances_.notify_all();
    for_spares_.notify_all();
    for_watcher_.notify_all();
  }

  void start(const InstanceGroup& group) {
    for (int i = 0; i < group.count; ++i) {
      threads_.emplace_back([this, session = group.session] { serve(session, false); });
    }
    // A spare keeps the GPU busy while the instances copy in and out. It takes only full batches,
    // so that it never splits one.
    if (group.session.device() != Device::cpu()) {
      threads_.emplace_back([this, session = group.session] { serve(session, true); });
    }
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
    if (run_here) perform(*cpu_session_, work, Thread::borrowed);
  }

  void hurry() override {
    const std::scoped_lock lock(mutex_);
    hurried_ = true;
    wake();
  }

  /// The instances fail what waits, each request as its run begins.
  void abort() override {
    aborted_ = true;
    hurry();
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
    for_instances_.notify_one();
    for_spares_.notify_one();
  }

  void serve(const Session& session, bool is_spare) {
    while (std::optional<Work> work = wait_for_work(is_spare)) perform(session, *work, Thread::own);
  }

  void perform(const Session& session, Work& work, Thread thread) {
    fail_as_timed_out(work.timed_out);
    drop_abandoned(work.batch);
    if (!work.batch.empty()) run(session, work.batch, thread);
  }

  std::optional<Work> wait_for_work(bool is_spare) {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      Work work = queue_->take({Clock::now(), hurried_, is_spare, aborted_});
      if (!work.batch.empty() || !work.timed_out.empty()) {
        if (queue_->size() > 0) wake();
        return work;
      }
      auto& wakeup = is_spare ? for_spares_ : for_instances_;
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
      if (responses[i].failure || !batch[i].take_outputs) continue;
      try {
        batch[i].take_outputs(responses[i].outputs);
      } catch (...) {
        responses[i] = {current_failure()};
      }
    }
  }

  void run(const Session& session, const std::vector<Request>& batch, Thread thread) {
    std::vector<Response> responses = run_batch(config_, session, batch, statistics_, aborted_);
    if (batch.size() == 1) learn_from(batch.front(), responses.front(), thread);
    offer_outputs(batch, responses);
    std::vector<Request> stranded;
    {
      const std::scoped_lock lock(mutex_);
      stranded = queue_->settle(batch, responses);
      responses.back().thread_is_free = thread == Thread::own && queue_->size() == 0;
    }
    for (size_t i = 0; i < batch.size(); ++i) {
      if (responses[i].undo) responses[i].undo = under_lock(std::move(responses[i].undo));
      batch[i].respond(std::move(responses[i]));
    }
    for (const Request& request : stranded) {
      request.respond({Failure{Status::invalid_argument,
                               "the request that was to start this sequence failed"}});
    }
  }

  const ModelConfig& config_;
  Statistics& statistics_;
  mutable std::mutex mutex_;
  std::condition_variable for_instances_, for_spares_, for_watcher_;
  const std::unique_ptr<Queue> queue_;
  std::optional<Session> cpu_session_;  ///< Set if a quick request may run on its caller's thread.
  QuickShapes quick_shapes_;
  std::atomic<bool> cost_follows_from_values_ = false;
  Time next_watch_ = kNever;
  std::atomic<bool> aborted_ = false;
  bool hurried_ = false, stopping_ = false;
  std::vector<std::jthread> threads_;
};

/// A request for each row of the sample.
std::vector<Request> requests_for(const ModelConfig& config, const WarmupSample& sample) {
  Request request;
  request.abandoned = [] { return false; };
  for (const auto& [name, tensor] : sample.inputs) {
    const TensorSpec* spec = find_spec(config.inputs, name);
    request.inputs.emplace(name, spec != nullptr ? as_model_takes(config, *spec, tensor) : tensor);
  }
  for (const TensorSpec& output : config.outputs) request.outputs.push_back({output.name});
  if (config.sequence_batching) {
    request.scheduling = {.sequence = uint64_t{1}, .starts = true};
    for (const SequenceBatching::Control& control : config.sequence_batching->controls) {
      if (control.dtype == DType::string) request.scheduling.sequence = "warm-up";
    }
    add_sequence_inputs(config, request);
  }
  return std::vector<Request>(sample.rows, request);
}

}  // namespace

void warm_up(const ModelConfig& config, const std::vector<InstanceGroup>& groups) {
  Statistics unreported;
  const std::atomic<bool> aborted = false;
  for (const WarmupSample& sample : config.warmup) {
    const std::vector<Request> batch = requests_for(config, sample);
    for (const InstanceGroup& group : groups) {
      for (uint32_t i = 0; i < sample.count; ++i) {
        if (const auto failure =
                run_batch(config, group.session, batch, unreported, aborted).front().failure) {
          refuse(failure->status, "warm-up {} failed: {}", quote(sample.name), failure->message);
        }
      }
    }
  }
}

std::unique_ptr<Scheduler> make_batcher(const ModelConfig& config, Statistics& statistics,
                                        const std::vector<InstanceGroup>& groups,
                                        size_t max_queue_size) {
  auto batcher = std::make_unique<Batcher>(config, statistics, groups, max_queue_size);
  for (const InstanceGroup& group : groups) batcher->start(group);
  return batcher;
}

}  // namespace headrace::server
