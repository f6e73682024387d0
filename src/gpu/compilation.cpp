#include "gpu/compilation.h"

#include <algorithm>
#include <deque>
#include <unordered_map>
#include <utility>

#include "base/background.h"
#include "base/process.h"
#include "base/thread_pool.h"

namespace headrace::gpu {
namespace {

/// The compilations that wait for a thread. They take at most half of the cores from the calls.
class Backlog {
 public:
  void add(std::weak_ptr<Compilation> compilation) {
    const std::scoped_lock lock(mutex_);
    if (threads_ < most_threads_) {
      run_in_background([this] { drain(); });
      ++threads_;
    }
    waiting_.push_back(std::move(compilation));
  }

 private:
  void drain() {
    while (const std::shared_ptr<Compilation> compilation = next()) {
      try {
        compilation->code();
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a call will meet it too.
      }
    }
  }

  std::shared_ptr<Compilation> next() {
    const std::scoped_lock lock(mutex_);
    while (!waiting_.empty() && !is_exiting()) {
      auto compilation = waiting_.front().lock();
      waiting_.pop_front();
      if (compilation) return compilation;
    }
    --threads_;
    return nullptr;
  }

  const int most_threads_ = std::max(available_cores() / 2, 1);
  std::mutex mutex_;
  std::deque<std::weak_ptr<Compilation>> waiting_;
  int threads_ = 0;
};

struct Registry {
  std::mutex mutex;
  std::unordered_map<Key, std::weak_ptr<Compilation>> held;
};

}  // namespace

std::shared_ptr<Compilation> Compilation::of(Key key, Compile compile) {
  static auto* const registry = new Registry;  // Threads may outlive `main`.
  const std::scoped_lock lock(registry->mutex);
  if (auto found = registry->held[key].lock()) return found;
  std::erase_if(registry->held, [](const auto& entry) { return entry.second.expired(); });
  auto fresh = std::make_shared<Compilation>(std::move(compile));
  registry->held[key] = fresh;
  return fresh;
}

void Compilation::start() {
  static auto* const backlog = new Backlog;
  if (has_started_) return;
  backlog->add(weak_from_this());
  has_started_ = true;
}

const std::string& Compilation::code() {
  const std::scoped_lock lock(mutex_);
  try {
    if (!code_) code_ = compile_();
  } catch (...) {
    has_ended_ = true;
    throw;
  }
  has_ended_ = true;
  return *code_;
}

}  // namespace headrace::gpu
