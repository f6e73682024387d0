#include "trace/tracer.h"

#include <algorithm>

#include "trace/exporters.h"
#include "trace/span_queue.h"

namespace headrace::server {
namespace {

template <class T>
T one_number(std::string_view name, const std::vector<std::string>& values) {
  const std::optional<T> number = values.size() == 1 ? parse_number<T>(values[0]) : std::nullopt;
  if (!number) reject("the setting {} takes one number, and not this", quote(name));
  return *number;
}

/// Such as "00-TRACE-SPAN-01", where the last bit says that the caller is tracing.
struct RemoteParent {
  std::string trace_id, span_id;
  bool is_sampled;
};

std::optional<RemoteParent> parse_traceparent(std::string_view header) {
  constexpr std::string_view kForm = "00-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx-xxxxxxxxxxxxxxxx-xx";
  constexpr std::string_view kDigits = "0123456789abcdef";
  const auto fits = [&](char given, char form) {
    return form == 'x' ? kDigits.find(given) != kDigits.npos : given == form;
  };
  if (!std::ranges::equal(header, kForm, fits)) return std::nullopt;
  return {{std::string(header.substr(3, 32)), std::string(header.substr(36, 16)),
           kDigits.find(header.back()) % 2 == 1}};
}

}  // namespace

void change_trace_setting(TraceSettings& settings, std::string_view name,
                          const std::vector<std::string>& values) {
  if (name == "trace_level") {
    for (const std::string& value : values) {
      const std::string level = lower_case(value);
      if (level != "off" && level != "timestamps" && level != "min" && level != "max")
        reject("the trace level {} is not OFF or TIMESTAMPS", quote(value));
      settings.enabled = level != "off";
    }
  } else if (name == "trace_rate") {
    settings.rate = one_number<uint32_t>(name, values);
  } else if (name == "trace_count") {
    settings.count = one_number<int64_t>(name, values);
    if (settings.count < -1)
      reject("trace_count is {}, but only -1 means no limit", settings.count);
  } else if (name == "log_frequency") {
    settings.log_frequency = one_number<uint32_t>(name, values);
  } else if (name == "trace_file" || name == "trace_mode") {
    reject("only the command line can set {}", name);
  } else {
    reject("there is no trace setting {}", quote(name));
  }
}

Tracer::Tracer(const TraceOptions& options, Log& log)
    : options_(options),
      log_(log),
      is_any_enabled_(options.settings.enabled),
      traces_per_file_(options.settings.log_frequency),
      all_{{}, options.settings},
      queue_(std::make_shared<SpanQueue>(options.max_queue_size, options.max_batch_size)) {
  if (options.open_telemetry) {
    exporter_ = make_otlp_exporter(options);
  } else if (!options.file.empty()) {
    exporter_ = make_file_exporter(options.file, traces_per_file_);
  } else if (options.settings.enabled) {
    reject("tracing needs --trace-config triton,file=FILE or --trace-config mode=opentelemetry");
  }
  if (exporter_) thread_ = std::jthread([this] { export_spans(); });
}

Tracer::~Tracer() { queue_->close(); }

void Tracer::export_spans() {
  const std::chrono::milliseconds delay(options_.open_telemetry ? options_.delay_milliseconds
                                                                : 200);
  for (bool is_last = false; !is_last;) {
    const SpanQueue::Batch batch = queue_->take(delay);
    is_last = batch.is_last;
    if (batch.dropped > 0)
      log_.warning(text("{} spans were dropped, as too many were waiting", batch.dropped));
    try {
      exporter_->write(batch.spans);
    } catch (...) {
      log_.warning("traces were lost: " + current_failure().message);
    }
  }
}

std::shared_ptr<const Span> Tracer::sample(const std::string& model,
                                           std::optional<std::string_view> traceparent) {
  if (!is_any_enabled_) return nullptr;
  const std::optional<RemoteParent> parent =
      options_.open_telemetry ? parse_traceparent(traceparent.value_or("")) : std::nullopt;
  const std::scoped_lock lock(mutex_);
  const auto own = models_.find(model);
  Scope& scope = own != models_.end() ? own->second : all_;
  if (!scope.settings.enabled) return nullptr;
  if (parent) {
    if (!parent->is_sampled) return nullptr;
    return std::make_shared<Span>(queue_,
                                  SpanRecord{parent->trace_id, make_span_id(), parent->span_id});
  }
  int64_t& left = (scope.changes.contains("trace_count") ? scope : all_).settings.count;
  ++scope.calls;
  if (left == 0 || scope.settings.rate == 0 || scope.calls % scope.settings.rate != 0)
    return nullptr;
  if (left > 0) --left;
  return std::make_shared<Span>(queue_, SpanRecord{make_trace_id(), make_span_id()});
}

Tracer::Settings Tracer::change(const std::string& model, const Settings& changes) {
  const std::scoped_lock lock(mutex_);
  // A count that this call does not name goes on from where it is.
  const auto changed = [&](Scope scope, const Settings& more, TraceSettings base) {
    for (const auto& [name, values] : more) scope.changes[name] = values;
    std::erase_if(scope.changes, [](const auto& setting) { return setting.second.empty(); });
    for (const auto& [name, values] : scope.changes) change_trace_setting(base, name, values);
    if (!more.contains("trace_count")) base.count = scope.settings.count;
    if (base.enabled && !exporter_)
      reject("tracing needs a server with --trace-config triton,file=FILE or mode=opentelemetry");
    scope.settings = base;
    return scope;
  };
  if (model.empty()) {
    all_ = changed(all_, changes, options_.settings);
    for (auto& [name, scope] : models_) scope = changed(scope, {}, all_.settings);
  } else {
    const auto own = models_.find(model);
    models_.insert_or_assign(
        model, changed(own != models_.end() ? own->second : Scope(), changes, all_.settings));
  }
  std::erase_if(models_, [](const auto& entry) { return entry.second.changes.empty(); });
  is_any_enabled_ = all_.settings.enabled || std::ranges::any_of(models_, [](const auto& entry) {
                      return entry.second.settings.enabled;
                    });
  traces_per_file_ = all_.settings.log_frequency;

  const auto own = models_.find(model);
  const Scope& scope = own != models_.end() ? own->second : all_;
  TraceSettings settings = scope.settings;
  if (!scope.changes.contains("trace_count")) settings.count = all_.settings.count;
  return describe_settings(settings);
}

Tracer::Settings Tracer::describe_settings(const TraceSettings& settings) const {
  Settings described = {
      {"trace_level", {settings.enabled ? "TIMESTAMPS" : "OFF"}},
      {"trace_rate", {std::to_string(settings.rate)}},
      {"trace_count", {std::to_string(settings.count)}},
      {"trace_mode", {options_.open_telemetry ? "opentelemetry" : "triton"}},
  };
  if (options_.open_telemetry) return described;
  described["log_frequency"] = {std::to_string(settings.log_frequency)};
  described["trace_file"] = {options_.file};
  return described;
}

}  // namespace headrace::server
