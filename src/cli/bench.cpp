#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "commands.h"
#include "headrace/system.h"
#include "progress.h"
#include "report.h"

namespace headrace::cli {
namespace {

using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// The nearest-rank percentile: always the time of a call that was made.
double percentile(const std::vector<double>& sorted, size_t percent) {
  return sorted[(sorted.size() * percent + 99) / 100 - 1];
}

}  // namespace

std::string bench(const ModelArguments& arguments, const BenchOptions& options, Format format) {
  Progress progress("loading");
  const Clock::time_point load_start = Clock::now();
  const Session session = Session::from_file(arguments.model, arguments.options);
  const double load_ms = milliseconds_since(load_start);

  const Inputs inputs = describe_inputs(session, arguments);
  NamedTensors tensors = make_tensors(session, inputs);
  RunOptions run_options;
  if (options.on_device) {
    run_options.output_device = session.device();
    for (auto& [name, tensor] : tensors) tensor = copy_to(tensor, session.device());
  }
  const auto time_call = [&] {
    const Clock::time_point start = Clock::now();
    session.run(tensors, run_options);
    return milliseconds_since(start);
  };

  progress.begin("compiling");
  const double first_call_ms = advising_on_shapes(inputs, time_call);
  progress.begin("warming up");
  // The first call may have run on stand-bys.
  if (session.device() != Device::cpu()) session.prepare(inputs.shapes);

  for (int i = 0; i < options.warmup; ++i) time_call();
  progress.begin("measuring");
  std::vector<double> times;
  double total_ms = 0;
  for (double done = 0; done < 1;) {
    progress.reach(done);
    total_ms += times.emplace_back(time_call());
    done = options.runs > 0 ? static_cast<double>(times.size()) / options.runs
                            : total_ms / std::max(1000 * options.seconds, 1e-9);
  }
  std::ranges::sort(times);
  const double p50 = percentile(times, 50), p99 = percentile(times, 99);
  const double calls_per_second = 1000 * static_cast<double>(times.size()) / total_ms;

  if (format == Format::text) {
    const auto ms = [](double time) { return fmt::format("{:.{}f} ms", time, time < 10 ? 4 : 1); };
    return format_table(input_rows(tensors, inputs)) + '\n' +
           format_table({
               {"device", to_string(session.device())},
               {"load", ms(load_ms)},
               {"first call", ms(first_call_ms)},
               {"p50", ms(p50)},
               {"p99", ms(p99)},
               {"throughput", fmt::format("{:.1f} calls/s over {} calls, one at a time",
                                          calls_per_second, times.size())},
           });
  }
  return json_line([&](JsonWriter& json) {
    json.key("device").value(to_string(session.device()));
    write_inputs(json, tensors, inputs);
    json.key("load_ms").value(load_ms);
    json.key("first_call_ms").value(first_call_ms);
    json.key("calls").value(times.size());
    json.key("p50_ms").value(p50);
    json.key("p99_ms").value(p99);
    json.key("calls_per_second").value(calls_per_second);
  });
}

}  // namespace headrace::cli
