#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "model/request.h"

namespace headrace::server {

/// A traced call as a whole, or one model's part in it.
struct SpanRecord {
  std::string trace_id, id, parent_id = {};  ///< In hexadecimal, as in W3C's trace context.
  uint64_t number = 0, parent_number = 0;    ///< For Triton's files, which have only models' spans.
  std::string model = {};                    ///< Empty for the call as a whole.
  int64_t version = 0;
  std::string request_id = {};
  Time start = Clock::now(), end = {};
  Timing timing = {};
  std::optional<Failure> failure = {};
};

class SpanQueue;

class Span {
 public:
  Span(std::shared_ptr<SpanQueue> queue, SpanRecord record)
      : queue_(std::move(queue)), record_(std::move(record)) {}

  std::shared_ptr<const Span> start_child(const std::string& model, int64_t version,
                                          const std::string& request_id) const;
  /// Call it once.
  void finish(const Response& response) const;

  /// The value of the header that would make another service's spans its children.
  std::string traceparent() const;

 private:
  const std::shared_ptr<SpanQueue> queue_;
  const SpanRecord record_;
};

/// Random, and so unique.
std::string make_trace_id();
std::string make_span_id();

}  // namespace headrace::server
