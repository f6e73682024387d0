#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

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

  /// Fails every request from now on, be it running, waiting or new.
  virtual void abort() = 0;

  /// Adds those of the other models that would now serve a request. Throws if one is missing.
  virtual void add_cache_owners(std::vector<uint64_t>& /*owners*/) const {}

  virtual void supersede(const Restart& /*restart*/) {}

  /// Whether it has no instance left that could run a request.
  virtual bool is_broken() const { return false; }

  /// What its instances take beyond the model's sessions.
  virtual size_t memory_bytes() const { return 0; }

  virtual size_t waiting() const { return 0; }
  virtual bool holds(const SequenceId& /*sequence*/) const { return false; }
  virtual bool has_sequences() const { return false; }
};

}  // namespace headrace::server
