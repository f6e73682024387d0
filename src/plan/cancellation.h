#pragma once

#include <functional>

#include "headrace/error.h"

namespace headrace::plan {

/// Refers to a caller's `RunOptions::is_cancelled`. Only the calling thread may ask it.
class Cancellation {
 public:
  Cancellation() = default;
  explicit Cancellation(const std::function<bool()>& is_cancelled)
      : is_cancelled_(is_cancelled ? &is_cancelled : nullptr) {}

  bool is_possible() const { return is_cancelled_ != nullptr; }

  void check() const {
    if (is_possible() && (*is_cancelled_)())
      throw Error(ErrorKind::cancelled, "the run was cancelled");
  }

 private:
  const std::function<bool()>* is_cancelled_ = nullptr;
};

}  // namespace headrace::plan
