#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace headrace::runtime {

/// Counts the bytes that a model's caches hold, and says which call last used each entry.
class CacheBudget {
 public:
  /// The share of one entry, for as long as that lives.
  class Charge {
   public:
    Charge(CacheBudget& budget, size_t bytes) : budget_(budget) {
      resize(bytes);
      touch();
    }
    Charge(const Charge&) = delete;
    Charge& operator=(const Charge&) = delete;
    ~Charge() { resize(0); }

    size_t bytes() const { return bytes_; }
    void resize(size_t bytes) { budget_.bytes_ += bytes - bytes_.exchange(bytes); }

    uint64_t last_call() const { return last_call_.load(std::memory_order_relaxed); }
    void touch() const { last_call_.store(budget_.latest_call(), std::memory_order_relaxed); }

   private:
    CacheBudget& budget_;
    std::atomic<size_t> bytes_ = 0;
    mutable std::atomic<uint64_t> last_call_ = 0;
  };

  size_t bytes() const { return bytes_; }

  /// Calls are numbered from 1.
  uint64_t latest_call() const { return calls_.load(std::memory_order_relaxed); }
  void begin_call() { calls_.fetch_add(1, std::memory_order_relaxed); }

 private:
  std::atomic<size_t> bytes_ = 0;
  std::atomic<uint64_t> calls_ = 0;
};

}  // namespace headrace::runtime
