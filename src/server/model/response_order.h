#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <utility>

namespace headrace::server {

/// Holds back each delivery until those with earlier tickets are done.
class ResponseOrder {
 public:
  uint64_t take_ticket() {
    const std::scoped_lock lock(mutex_);
    return issued_++;
  }

  void deliver(uint64_t ticket, std::function<void()> delivery) {
    std::unique_lock lock(mutex_);
    held_.emplace(ticket, std::move(delivery));
    // While one thread delivers, the next ticket is out of the map, so no other can overtake it.
    while (auto next = held_.extract(delivered_)) {
      lock.unlock();
      next.mapped()();
      lock.lock();
      ++delivered_;
    }
  }

 private:
  std::mutex mutex_;
  uint64_t issued_ = 0, delivered_ = 0;
  std::map<uint64_t, std::function<void()>> held_;
};

}  // namespace headrace::server
