#include "python/instance.h"

#include <algorithm>
#include <condition_variable>
#include <future>
#include <system_error>
#include <thread>

#include "python/worker.h"

namespace headrace::server::python {
namespace {

using WorkerPtr = std::shared_ptr<Worker>;

std::unique_ptr<Worker> spawn(const Launch& launch, const Host& host) {
  try {
    return std::make_unique<Worker>(launch, host);
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::no_such_file_or_directory) throw;
    reject("{}; name a Python that has NumPy with --python", error.what());
  }
}

/// The process is killed if the load is cancelled while the result is kept.
auto kill_if_cancelled(Worker& worker, const Launch& launch) {
  return std::stop_callback(launch.load_cancelled, [&worker] { worker.kill(cancelled_load()); });
}

/// Keeps a process running, and starts another whenever it ends.
class PythonInstance final : public Instance {
 public:
  PythonInstance(const ModelConfig& config, std::string config_json, Placement placement,
                 Launch launch, const Host& host, WorkerPtr worker)
      : config_(config),
        config_json_(std::move(config_json)),
        placement_(std::move(placement)),
        launch_(std::move(launch)),
        host_(host),
        worker_(worker ? std::move(worker) : spawn(launch_, host)) {
    {
      const auto guard = kill_if_cancelled(*worker_, launch_);
      worker_->initialize(config_, config_json_, placement_);
    }
    restart_limit_ =
        2 * worker_->age() + std::chrono::seconds(host.options.python.cancel_timeout_seconds);
    supervisor_ = std::jthread([this] { supervise(); });
  }

  ~PythonInstance() override {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    changed_.notify_all();
    const WorkerPtr worker = worker_;
    const bool may_finalize = state_ == State::ready && !worker->has_ended();
    lock.unlock();
    try {
      if (may_finalize) worker->finalize();
    } catch (...) {
      log_error("finalize failed: " + current_failure().message);
    }
    worker->kill(unloaded_by_force());
  }

  State state() const override { return state_; }

  size_t memory_bytes() const override {
    const std::scoped_lock lock(mutex_);
    return worker_->resident_bytes();
  }

  std::vector<Response> run(std::span<const Request> batch, Statistics& statistics) override {
    try {
      // A process that ends between two batches fails neither, unless the next does so too.
      for (uint64_t ended = 0;;) {
        const auto [worker, epoch] = wait_for_worker(ended);
        if (auto responses = run_on(*worker, epoch, batch, statistics))
          return std::move(*responses);
        if (std::exchange(ended, epoch) != 0) throw Refusal(worker->ending());
      }
    } catch (...) {
      return std::vector<Response>(batch.size(), {current_failure()});
    }
  }

  bool is_quick() const override {
    const std::scoped_lock lock(mutex_);
    return worker_->is_quick();
  }

  void run_in_turn(std::span<const Request> requests, Statistics& statistics) override {
    size_t answered = 0;
    try {
      answered = wait_for_worker(0).first->execute_in_turn(requests, statistics);
    } catch (const std::exception&) {
      answered = 0;  // None has begun, and each meets the same cause below.
    }
    for (const Request& request : requests.subspan(answered)) {
      Response response = std::move(run({&request, 1}, statistics).front());
      if (!response.is_deferred) request.respond(std::move(response));
    }
  }

  void abort() override {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    changed_.notify_all();
    const WorkerPtr worker = worker_;
    lock.unlock();
    worker->abort();
  }

 private:
  /// Gives a process later than that of epoch `ended`.
  std::pair<WorkerPtr, uint64_t> wait_for_worker(uint64_t ended) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] {
      return stopping_ || state_ == State::broken || (state_ == State::ready && epoch_ > ended);
    });
    if (stopping_) throw Refusal(unloaded_by_force());
    if (state_ == State::broken)
      refuse(Status::unavailable, "the model's Python process cannot restart: {}", problem_);
    return {worker_, epoch_};
  }

  /// A sequence that began in an earlier process would go on without what that one knew.
  static std::optional<std::vector<Response>> run_on(Worker& worker, uint64_t epoch,
                                                     std::span<const Request> batch,
                                                     Statistics& statistics) {
    const auto is_lost = [epoch](const Request& request) {
      return request.scheduling.continues_sequence() && request.epoch != 0 &&
             request.epoch != epoch;
    };
    std::optional<std::vector<Response>> responses;
    if (std::ranges::none_of(batch, is_lost)) {
      responses = worker.execute(batch, statistics);
      if (!responses) return std::nullopt;
      for (Response& response : *responses) response.epoch = epoch;
      return responses;
    }
    std::vector<Request> rest;
    std::ranges::remove_copy_if(batch, std::back_inserter(rest), is_lost);
    responses = rest.empty() ? std::vector<Response>() : run_on(worker, epoch, rest, statistics);
    const Failure lost{Status::internal,
                       "the sequence's state was lost, since the model's Python process ended"};
    for (size_t i = 0; responses && i < batch.size(); ++i) {
      if (!is_lost(batch[i])) continue;
      responses->insert(responses->begin() + static_cast<ptrdiff_t>(i),
                        {.failure = lost, .loses_sequence = true});
    }
    return responses;
  }

  void supervise() {
    constexpr Duration kFirstPause = std::chrono::milliseconds(250);
    constexpr Duration kLongestPause = std::chrono::seconds(30);
    for (;;) {
      const Failure why = worker_->ending();
      std::unique_lock lock(mutex_);
      if (stopping_) return;
      state_ = State::restarting;
      log_error(why.message + "; restarting it");
      for (Duration pause = kFirstPause; !restart(lock);
           pause = std::min(2 * pause, kLongestPause)) {
        if (changed_.wait_for(lock, pause, [this] { return stopping_; })) return;
      }
    }
  }

  bool restart(std::unique_lock<std::mutex>& lock) {
    const Time deadline = Clock::now() + restart_limit_;
    try {
      // It is in place at once, so that an unload can kill it while it initializes.
      WorkerPtr earlier = std::exchange(worker_, spawn(launch_, host_));
      lock.unlock();
      earlier.reset();
      worker_->initialize(config_, config_json_, placement_, deadline);
      lock.lock();
      ++epoch_;
      state_ = State::ready;
    } catch (...) {
      const Failure failure = current_failure();
      worker_->kill(failure);
      // It may only be slow, and must then get through in the end.
      if (Clock::now() > deadline) restart_limit_ *= 2;
      if (!lock) lock.lock();
      if (!stopping_) log_error("it cannot restart: " + failure.message);
      problem_ = failure.message;
      state_ = State::broken;
    }
    changed_.notify_all();
    return state_ == State::ready;
  }

  void log_error(const std::string& message) const {
    host_.log.error(
        text("model {}, instance {}: {}", quote(config_.name), quote(placement_.name), message));
  }

  const ModelConfig& config_;
  const std::string config_json_;
  const Placement placement_;
  const Launch launch_;
  const Host& host_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  WorkerPtr worker_;  ///< Only the supervisor changes it.
  Duration restart_limit_ = {};
  uint64_t epoch_ = 1;
  std::atomic<State> state_ = State::ready;
  std::string problem_;
  bool stopping_ = false;
  std::jthread supervisor_;
};

}  // namespace

Starter::Starter(Launch launch, const Host& host) : launch_(std::move(launch)), host_(host) {}

Starter::~Starter() = default;

std::optional<std::string> Starter::auto_complete(const std::string& config_json) {
  first_ = spawn(launch_, host_);
  const auto guard = kill_if_cancelled(*first_, launch_);
  return first_->auto_complete(config_json);
}

std::vector<std::unique_ptr<Instance>> Starter::start(const ModelConfig& config,
                                                      const std::string& config_json,
                                                      const std::vector<Placement>& placements) {
  std::vector<std::future<std::unique_ptr<Instance>>> starting;
  for (const Placement& placement : placements) {
    auto make = [&, worker = WorkerPtr(std::move(first_))]() mutable {
      return std::unique_ptr<Instance>(std::make_unique<PythonInstance>(
          config, config_json, placement, launch_, host_, std::move(worker)));
    };
    starting.push_back(std::async(std::launch::async, std::move(make)));
  }
  std::vector<std::unique_ptr<Instance>> instances;
  instances.reserve(starting.size());
  for (auto& instance : starting) instances.push_back(instance.get());
  return instances;
}

}  // namespace headrace::server::python
