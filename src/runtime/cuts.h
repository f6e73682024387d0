#pragma once

#include <mutex>
#include <set>

namespace headrace::runtime {

/// The places at which a model's segments end although nothing is asked there.
///
/// Guards that vary independently would need a Program for each of their combinations. Apart in
/// segments of their own, they need one for each outcome of each.
class Cuts {
 public:
  void add(int place) {
    const std::scoped_lock lock(mutex_);
    places_.insert(place);
  }

  bool contains(int place) const {
    const std::scoped_lock lock(mutex_);
    return places_.contains(place);
  }

 private:
  mutable std::mutex mutex_;
  std::set<int> places_;
};

}  // namespace headrace::runtime
