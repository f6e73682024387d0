#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "options.h"
#include "support/log.h"

namespace headrace::server {

class Span;
class SpanExporter;
class SpanQueue;

/// Applies one of the trace calls' settings, such as "trace_rate". Refuses any other.
void change_trace_setting(TraceSettings& settings, std::string_view name,
                          const std::vector<std::string>& values);

/// Picks the calls to trace, and exports their spans on a thread of its own.
class Tracer {
 public:
  using Settings = std::map<std::string, std::vector<std::string>>;

  Tracer(const TraceOptions& options, Log& log);
  /// Exports what is left.
  ~Tracer();

  /// Null unless this call is to be traced. `traceparent` is its header of that name.
  std::shared_ptr<const Span> sample(const std::string& model,
                                     std::optional<std::string_view> traceparent);

  /// Changes the settings of a model, or with no name those of all, and gives them as they then
  /// are. A setting without values is put back: a model's to the server's, and that to its flag's.
  Settings change(const std::string& model, const Settings& changes);

 private:
  struct Scope {
    Settings changes;
    TraceSettings settings;
    uint64_t calls = 0;
  };

  void export_spans();
  Settings describe_settings(const TraceSettings& settings) const;

  const TraceOptions& options_;
  Log& log_;
  std::atomic<bool> is_any_enabled_;
  std::atomic<uint32_t> traces_per_file_;
  std::mutex mutex_;
  Scope all_;
  std::map<std::string, Scope> models_;
  const std::shared_ptr<SpanQueue> queue_;
  std::unique_ptr<SpanExporter> exporter_;
  std::jthread thread_;
};

}  // namespace headrace::server
