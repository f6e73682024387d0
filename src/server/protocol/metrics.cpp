#include "protocol/metrics.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/os/machine.h"
#include "encoding/utf8.h"
#include "protocol/gpu_gauges.h"

namespace headrace::server {
namespace {

/// Gathers samples by family, since a family's must stand together.
class Exposition {
 public:
  template <class Number>
  void counter(std::string_view name, std::string_view help, const std::string& labels,
               Number value) {
    add(name, "counter", help, "", labels, value);
  }

  template <class Number>
  void gauge(std::string_view name, std::string_view help, const std::string& labels,
             Number value) {
    add(name, "gauge", help, "", labels, value);
  }

  template <class Number>
  void add(std::string_view name, std::string_view type, std::string_view help,
           std::string_view suffix, const std::string& labels, Number value) {
    std::string& lines = families_[std::string(name)];
    if (lines.empty()) lines = text("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
    lines += text("{}{}{} {}\n", name, suffix, labels.empty() ? "" : '{' + labels + '}', value);
  }

  std::string finish() const {
    std::string all;
    for (const auto& [name, lines] : families_) all += lines;
    return all;
  }

 private:
  std::map<std::string, std::string> families_;
};

std::string label(std::string name, std::string_view value) {
  std::ranges::replace_if(name, [](uint8_t letter) { return std::isalnum(letter) == 0; }, '_');
  name += "=\"";
  for (const char letter : as_utf8(value)) {
    if (letter == '\\' || letter == '"' || letter == '\n') name += '\\';
    name += letter == '\n' ? 'n' : letter;
  }
  return name + '"';
}

std::string labels_of(const Model& model) {
  // As in Triton, an underscore keeps a tag apart from the server's own labels.
  std::map<std::string, std::string> tags;
  for (const auto& [key, value] : model.config().metric_tags) {
    tags.emplace(label('_' + key, ""), label('_' + key, value));
  }
  std::string labels;
  for (const auto& [name, tag] : tags) labels += tag + ',';
  return labels + label("model", model.config().name) + ',' +
         label("version", std::to_string(model.version()));
}

void add_histogram(Exposition& page, std::string_view name, std::string_view help,
                   const std::string& labels, const Histogram& histogram) {
  uint64_t count = 0;
  for (size_t i = 0; i < histogram.counts.size(); ++i) {
    count += histogram.counts[i];
    const bool is_last = i == histogram.bounds.size();
    if (!is_last && std::isinf(histogram.bounds[i]) && histogram.bounds[i] > 0) continue;
    const std::string bound = label("le", is_last ? "+Inf" : text("{}", histogram.bounds[i]));
    page.add(name, "histogram", help, "_bucket", labels.empty() ? bound : labels + ',' + bound,
             count);
  }
  page.add(name, "histogram", help, "_sum", labels, histogram.sum);
  page.add(name, "histogram", help, "_count", labels, count);
}

void add_custom(Exposition& page, const MetricRegistry::Metric& metric) {
  using Kind = MetricRegistry::Kind;
  const auto& [name, description, kind] = metric.family;
  std::string labels, help;
  for (const auto& [key, value] : metric.labels)
    labels += (labels.empty() ? "" : ",") + label(key, value);
  for (const char letter : on_one_line(description)) help.append(letter == '\\' ? 2 : 1, letter);
  if (kind == Kind::histogram)
    return add_histogram(page, name, help, labels, metric.values.histogram);
  page.add(name, kind == Kind::counter ? "counter" : "gauge", help, "", labels,
           metric.values.value);
}

uint64_t microseconds(const Tally& tally) { return tally.nanoseconds / 1000; }

void add_counts(Exposition& page, const std::string& labels, const Counters& counters) {
  page.counter("nv_inference_request_success", "Requests answered", labels, counters.success.count);
  const uint64_t other =
      counters.fail.count - counters.rejected - counters.cancelled - counters.faulted;
  for (const auto& [reason, count] : {std::pair{"REJECTED", counters.rejected},
                                      {"CANCELED", counters.cancelled},
                                      {"BACKEND", counters.faulted},
                                      {"OTHER", other}}) {
    page.counter("nv_inference_request_failure", "Requests that failed",
                 labels + ',' + label("reason", reason), count);
  }
  page.counter("nv_inference_count", "Rows run, leaving out cache hits", labels, counters.rows);
  page.counter("nv_inference_exec_count", "Batches run", labels, counters.executions);
}

void add_cache(Exposition& page, const std::string& labels, const Counters& counters) {
  page.counter("nv_cache_num_hits_per_model", "Requests answered from the cache", labels,
               counters.cache_hit.count);
  page.counter("nv_cache_num_misses_per_model", "Requests that the cache lacked", labels,
               counters.cache_miss.count);
  page.counter("nv_cache_hit_duration_per_model", "Microseconds spent on cache hits", labels,
               microseconds(counters.cache_hit));
  page.counter("nv_cache_miss_duration_per_model", "Microseconds that cache misses added", labels,
               microseconds(counters.cache_miss));
}

struct Phase {
  std::string_view name, help;
  const Tally& tally;
  Duration Timing::* part;  ///< Null for the whole.
};

void add_summary(Exposition& page, const std::string& labels, const Phase& phase,
                 const std::vector<Statistics::Sample>& recent) {
  const std::string name = text("nv_inference_{}_summary_us", phase.name);
  page.add(name, "summary", phase.help, "_count", labels, phase.tally.count);
  page.add(name, "summary", phase.help, "_sum", labels, microseconds(phase.tally));
  if (recent.empty()) return;
  std::vector<Duration> times;
  for (const auto& sample : recent)
    times.push_back(phase.part ? sample.timing.*phase.part : sample.total);
  std::ranges::sort(times);
  for (const double quantile : {0.5, 0.9, 0.95, 0.99, 0.999}) {
    const Duration time = times[static_cast<size_t>(quantile * static_cast<double>(times.size()))];
    page.add(name, "summary", phase.help, "",
             labels + ',' + label("quantile", text("{}", quantile)), time.count() / 1000);
  }
}

void add_model(Exposition& page, const Model& model, const MetricsOptions& options) {
  const std::string labels = labels_of(model);
  const Counters counters = model.statistics()->counters();
  add_counts(page, labels, counters);
  if (model.config().cache_responses) add_cache(page, labels, counters);
  page.gauge("nv_inference_pending_request_count", "Requests waiting to run", labels,
             model.scheduler().waiting());

  if (options.histograms) {
    add_histogram(page, "nv_inference_request_histogram_ms",
                  "Milliseconds from a request's arrival to its answer", labels,
                  counters.request_ms);
  }
  if (options.histograms && model.config().is_decoupled) {
    add_histogram(page, "nv_inference_first_response_histogram_ms",
                  "Milliseconds from a request's arrival to its first response", labels,
                  counters.first_response_ms);
  }

  const auto recent =
      options.summaries ? model.statistics()->recent() : std::vector<Statistics::Sample>();
  for (const Phase& phase : {
           Phase{"request", "Microseconds from a request's arrival to its answer", counters.success,
                 nullptr},
           {"queue", "Microseconds in the queue", counters.queue, &Timing::queue},
           {"compute_input", "Microseconds gathering inputs", counters.compute.input,
            &Timing::input},
           {"compute_infer", "Microseconds running the model", counters.compute.infer,
            &Timing::infer},
           {"compute_output", "Microseconds dividing outputs", counters.compute.output,
            &Timing::output},
       }) {
    if (options.counters) {
      page.counter(text("nv_inference_{}_duration_us", phase.name), phase.help, labels,
                   microseconds(phase.tally));
    }
    if (options.summaries) add_summary(page, labels, phase, recent);
  }
}

void add_gpu(Exposition& page, const GpuReading& gpu) {
  const std::string labels = label("gpu_uuid", gpu.uuid);
  const auto gauge = [&](std::string_view name, std::string_view help,
                         std::optional<double> value) {
    if (value) page.gauge(name, help, labels, *value);
  };
  gauge("nv_gpu_utilization", "Share of the time that the GPU is busy", gpu.utilization);
  gauge("nv_gpu_memory_total_bytes", "The GPU's memory", gpu.memory_total_bytes);
  gauge("nv_gpu_memory_used_bytes", "The GPU's memory in use", gpu.memory_used_bytes);
  gauge("nv_gpu_power_usage", "Watts that the GPU draws", gpu.watts);
  gauge("nv_gpu_power_limit", "Watts that the GPU may draw", gpu.watt_limit);
  if (gpu.joules)
    page.counter("nv_energy_consumption", "Joules that the GPU has drawn", labels, *gpu.joules);
}

void add_host_memory(Exposition& page) {
  const os::MachineMemory memory = os::machine_memory();
  page.gauge("nv_cpu_memory_total_bytes", "The machine's memory", "", memory.total_bytes);
  page.gauge("nv_cpu_memory_used_bytes", "The machine's memory in use", "",
             memory.total_bytes - memory.available_bytes);
}

}  // namespace

double Metrics::cpu_utilization() {
  const auto [busy, all] = os::cpu_ticks();
  if (all > all_ticks_ && busy >= busy_ticks_) {
    cpu_utilization_ = std::min(
        1.0, static_cast<double>(busy - busy_ticks_) / static_cast<double>(all - all_ticks_));
  }
  busy_ticks_ = busy;
  all_ticks_ = all;
  return cpu_utilization_;
}

std::string Metrics::scrape() {
  const MetricsOptions& options = server_.options.metrics_options;
  Exposition page;
  for (const ModelPtr& model : server_.repository.catalog().models())
    add_model(page, *model, options);
  server_.custom_metrics.for_each([&](const auto& metric) { add_custom(page, metric); });
  if (options.gpu) {
    for (const GpuReading& gpu : read_gpus()) add_gpu(page, gpu);
  }
  if (options.cpu) {
    page.gauge("nv_cpu_utilization", "Share of the time that the CPUs are busy", "",
               cpu_utilization());
    add_host_memory(page);
  }
  return page.finish();
}

}  // namespace headrace::server
