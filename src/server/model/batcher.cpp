#include "model/batcher.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "model/batch.h"
#include "model/queue.h"
#include "model/signature.h"

namespace headrace::server {
namespace {

/// Learns whether a model is so quick that waking an instance would cost more than running it.
class Quickness {
 public:
  static constexpr auto kQuick = std::chrono::microseconds(100);

  bool expected_of(const Request& request) const {
    return request.queued >= distrusted_until_ && count_inputs({&request, 1}) <= quick_elements_;
  }

  void observe(std::span<const Request> batch, Duration taken) {
    quick_elements_ = taken <= kQuick ? count_inputs(batch) : -1;
  }

  /// A model's time may hang on its inputs' values. This pause keeps such surprises to a tenth of
  /// a network thread's time.
  void pause_after_surprise(Time start, Time end) { distrusted_until_ = end + 9 * (end - start); }

 private:
  static int64_t count_inputs(std::span<const Request> batch) {
    int64_t elements = 0;
    for (const Request& request : batch) {
      for (const auto& [name, tensor] : request.inputs) elements += tensor.element_count();
    }
    return elements;
  }

  int64_t quick_elements_ = -1;
  Time distrusted_until_;
};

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
  }

  /// Requests keep their model alive, so none is left by now.
  ~Batcher() override {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
    for_instances_.notify_all();
    for_spares_.notify_all();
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
    const bool run_here = cpu_session_ && queue_->size() == 0 && quickness_.expected_of(request);
    queue_->admit(request);
    const Time start = Clock::now();
    Work work = run_here ? queue_->take({start, hurried_}) : Work();
    lock.unlock();
    if (work.batch.empty()) wake();
    if (!run_here) return;
    perform(*cpu_session_, work, Thread::borrowed);
    if (const Time end = Clock::now(); end - start > Quickness::kQuick) {
      lock.lock();
      quickness_.pause_after_surprise(start, end);
    }
  }

  void hurry() override {
    const std::scoped_lock lock(mutex_);
    hurried_ = true;
    wake();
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
    for (const Request& request : work.timed_out) {
      request.respond({Failure{Status::unavailable, "the request timed out in the queue"}});
    }
    drop_abandoned(work.batch);
    if (!work.batch.empty()) run(session, work.batch, thread);
  }

  std::optional<Work> wait_for_work(bool is_spare) {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      Work work = queue_->take({Clock::now(), hurried_, is_spare});
      if (!work.batch.empty() || !work.timed_out.empty()) {
        if (queue_->size() > 0) wake();
        return work;
      }
      auto& wakeup = is_spare ? for_spares_ : for_instances_;
      wakeup.wait_until(lock, work.look_again);
    }
    return std::nullopt;
  }

  /// A sequence's request runs regardless, since the state would otherwise miss a step.
  void drop_abandoned(std::vector<Request>& batch) const {
    constexpr auto kWorthAsking = std::chrono::milliseconds(20);
    if (config_.sequence_batching) return;
    const Time long_ago = Clock::now() - kWorthAsking;
    std::erase_if(batch, [&](const Request& request) {
      if (request.queued > long_ago || !request.abandoned()) return false;
      request.respond({Failure{Status::cancelled,
                               "the client has gone, or closed its side of the connection"}});
      return true;
    });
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
    const Time start = Clock::now();
    std::vector<Response> responses = run_batch(config_, session, batch, statistics_);
    offer_outputs(batch, responses);
    std::vector<Request> stranded;
    {
      const std::scoped_lock lock(mutex_);
      quickness_.observe(batch, Clock::now() - start);
      stranded = queue_->settle(batch, responses);
      responses.back().thread_is_free = thread == Thread::own && queue_->size() == 0;
    }
    for (size_t i = 0; i < batch.size(); ++i) batch[i].respond(std::move(responses[i]));
    for (const Request& request : stranded) {
      request.respond({Failure{Status::invalid_argument,
                               "the request that was to start this sequence failed"}});
    }
  }

  const ModelConfig& config_;
  Statistics& statistics_;
  mutable std::mutex mutex_;
  std::condition_variable for_instances_, for_spares_;
  const std::unique_ptr<Queue> queue_;
  std::optional<Session> cpu_session_;  ///< Set if a quick request may run on its caller's thread.
  Quickness quickness_;
  bool hurried_ = false, stopping_ = false;
  std::vector<std::jthread> threads_;
};

/// A request for each row of the sample.
std::vector<Request> requests_for(const ModelConfig& config, const WarmupSample& sample) {
  Request request;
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
  for (const WarmupSample& sample : config.warmup) {
    const std::vector<Request> batch = requests_for(config, sample);
    for (const InstanceGroup& group : groups) {
      for (uint32_t i = 0; i < sample.count; ++i) {
        if (const auto failure =
                run_batch(config, group.session, batch, unreported).front().failure) {
          reject("warm-up {} failed: {}", quote(sample.name), failure->message);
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
