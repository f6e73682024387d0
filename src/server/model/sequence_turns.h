#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <utility>

#include "model/request.h"

namespace headrace::server {

/// Runs the tasks of each sequence one at a time, in order. It has no threads of its own.
class SequenceTurns {
 public:
  /// `start` must not throw. The turn that it begins lasts until `end` is called, on any thread.
  void add(const SequenceId& id, std::function<void()> start) {
    std::unique_lock lock(mutex_);
    const auto line = lines_.try_emplace(id).first;
    line->second.waiting.push_back(std::move(start));
    ++waiting_;
    start_next(line, lock);
  }

  void end(const SequenceId& id) {
    std::unique_lock lock(mutex_);
    const auto line = lines_.find(id);
    line->second.in_turn = false;
    start_next(line, lock);
  }

  size_t waiting() const {
    const std::scoped_lock lock(mutex_);
    return waiting_;
  }

 private:
  struct Line {
    std::deque<std::function<void()>> waiting;
    bool in_turn = false;
    bool starting = false;
  };
  using Lines = std::map<SequenceId, Line>;

  /// A turn may end before its `start` returns. The loop then goes on, so that calls do not nest.
  void start_next(Lines::iterator entry, std::unique_lock<std::mutex>& lock) {
    Line& line = entry->second;
    if (line.starting) return;
    line.starting = true;
    while (!line.in_turn && !line.waiting.empty()) {
      const std::function<void()> start = std::move(line.waiting.front());
      line.waiting.pop_front();
      --waiting_;
      line.in_turn = true;
      lock.unlock();
      start();
      lock.lock();
    }
    line.starting = false;
    if (!line.in_turn) lines_.erase(entry);
  }

  mutable std::mutex mutex_;
  Lines lines_;
  size_t waiting_ = 0;
};

}  // namespace headrace::server
