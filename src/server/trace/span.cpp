#include "trace/span.h"

#include <random>

#include "trace/span_queue.h"

namespace headrace::server {

std::string make_span_id() {
  thread_local std::random_device entropy;
  return text("{:016x}", std::uniform_int_distribution<uint64_t>(1)(entropy));
}

std::string make_trace_id() { return make_span_id() + make_span_id(); }

std::shared_ptr<const Span> Span::start_child(const std::string& model, int64_t version,
                                              const std::string& request_id) const {
  return std::make_shared<Span>(
      queue_, SpanRecord{record_.trace_id, make_span_id(), record_.id, queue_->next_number(),
                         record_.number, model, version, request_id});
}

void Span::finish(const Response& response) const {
  SpanRecord record = record_;
  record.end = Clock::now();
  record.timing = response.timing;
  record.failure = response.failure;
  queue_->add(std::move(record));
}

std::string Span::traceparent() const { return text("00-{}-{}-01", record_.trace_id, record_.id); }

}  // namespace headrace::server
