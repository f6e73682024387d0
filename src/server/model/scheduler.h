#pragma once

#include <cstddef>

#include "model/request.h"

namespace headrace::server {

/// Takes a model's checked requests and sees each one answered.
class Scheduler {
 public:
  virtual ~Scheduler() = default;

  /// If this throws, the request is left as it was, and unanswered.
  virtual void enqueue(Request& request) = 0;

  /// No more requests are expected, so none should wait for company.
  virtual void hurry() {}

  virtual size_t waiting() const { return 0; }
  virtual bool holds(const SequenceId& /*sequence*/) const { return false; }
  virtual bool has_sequences() const { return false; }
};

}  // namespace headrace::server
