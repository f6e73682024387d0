#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <span>
#include <string_view>

#include "options.h"
#include "trace/span.h"

namespace headrace::server {

class SpanExporter {
 public:
  virtual ~SpanExporter() = default;

  /// If it throws, these spans are lost.
  virtual void write(std::span<const SpanRecord> spans) = 0;
};

/// Writes JSON in Triton's form: into `file`, or `traces_per_file` into each of FILE.0, FILE.1...
std::unique_ptr<SpanExporter> make_file_exporter(const std::string& file,
                                                 const std::atomic<uint32_t>& traces_per_file);

/// Posts to an OpenTelemetry collector, in OTLP's JSON.
std::unique_ptr<SpanExporter> make_otlp_exporter(const TraceOptions& options);

struct Timestamp {
  std::string_view name;
  Time time;
};

/// Those of a model's span, under Triton's names. One that ran has the four of its computing last.
std::vector<Timestamp> timestamps_of(const SpanRecord& span);

}  // namespace headrace::server
