#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "base/os/error.h"
#include "commands.h"
#include "headrace/system.h"
#include "profile_page.h"
#include "progress.h"
#include "reject.h"
#include "report.h"

namespace headrace::cli {
namespace {

std::string abridged(const std::string& text) {
  constexpr size_t kWidth = 40;
  return text.size() <= kWidth ? text : text.substr(0, kWidth - 3) + "...";
}

std::string as_text(const std::vector<StepKind>& kinds, double total,
                    const ProfileOptions& options) {
  Table rows{
      {"share", "us a call", "steps", "GFLOP/s", "GB/s", "operation", "shape", "first node"}};
  for (const StepKind& kind : std::span(kinds).first(std::min<size_t>(kinds.size(), options.top))) {
    const Profile::Step& step = kind.first;
    rows.push_back({fmt::format("{:4.1f}%", 100 * kind.microseconds / total),
                    fmt::format("{:.1f}", kind.microseconds / options.runs),
                    std::to_string(kind.count / options.runs),
                    fmt::format("{:.1f}", kind.flops_per_second() / 1e9),
                    fmt::format("{:.1f}", kind.bytes_per_second() / 1e9), abridged(step.operation),
                    format_shape(step.shape), step.nodes.empty() ? "" : step.nodes.front()});
  }
  return format_table(rows) + fmt::format("\n{:.1f} us a call in steps of {} kinds\n",
                                          total / options.runs, kinds.size());
}

std::string describe_device(const SessionOptions& options) {
  const Device device = options.device.value();
  const SystemInfo system = system_info(device.kind);
  if (device.kind == Device::Kind::cuda) return system.gpus.at(device.index).name;
  if (device.kind == Device::Kind::vulkan) return system.vulkan_devices.at(device.index).name;
  return fmt::format("CPU, {}, threads: {}", system.cpu_instruction_set,
                     options.threads > 0 ? options.threads : system.cpu_threads);
}

void save(const std::filesystem::path& path, const std::string& content) {
  if (!(std::ofstream(path) << content).flush())
    reject("cannot write '{}': {}", path.string(), os::last_error());
}

std::shared_ptr<Profile> record(const Session& session, const NamedTensors& tensors, int runs,
                                Progress& progress) {
  constexpr int kWarmUpRuns = 10;
  progress.begin("compiling");
  session.run(tensors);
  progress.begin("warming up");
  for (int i = 1; i < std::min(runs, kWarmUpRuns); ++i) session.run(tensors);
  progress.begin("measuring");
  const RunOptions profiled{.profile = std::make_shared<Profile>()};
  for (int i = 0; i < runs; ++i) {
    progress.reach(static_cast<double>(i) / runs);
    session.run(tensors, profiled);
  }
  return profiled.profile;
}

}  // namespace

std::string profile(const ModelArguments& arguments, const ProfileOptions& options, Format format) {
  Progress progress("loading");
  const Session session = Session::from_file(arguments.model, arguments.options);
  const Inputs inputs = describe_inputs(session, arguments);
  const NamedTensors tensors = make_tensors(session, inputs);
  const std::shared_ptr<Profile> recorded =
      advising_on_shapes(inputs, [&] { return record(session, tensors, options.runs, progress); });
  if (!options.trace.empty()) save(options.trace, recorded->trace());

  const std::vector<StepKind> kinds = kinds_of(recorded->calls());
  if (!options.html.empty()) {
    progress.begin("measuring the device's ceilings");
    SessionOptions same_device = arguments.options;
    same_device.device = session.device();
    save(options.html, profile_page({.model = arguments.model.filename().string(),
                                     .device = describe_device(same_device),
                                     .inputs = input_rows(tensors, inputs),
                                     .calls = recorded->calls(),
                                     .kinds = kinds,
                                     .kinds_to_list = std::min<size_t>(kinds.size(), options.top),
                                     .ceilings = measure_ceilings(same_device, kinds)}));
  }
  const double total = total_microseconds(kinds);
  if (format == Format::text)
    return format_table(input_rows(tensors, inputs)) + '\n' + as_text(kinds, total, options);

  return json_line([&](JsonWriter& json) {
    json.key("device").value(to_string(session.device()));
    write_inputs(json, tensors, inputs);
    json.key("microseconds").value(total / options.runs);
    json.key("steps").objects(kinds, [&](const StepKind& kind) {
      json.key("operation").value(kind.first.operation);
      json.key("shape").values(kind.first.shape);
      json.key("nodes").values(kind.first.nodes);
      json.key("count").value(kind.count / options.runs);
      json.key("microseconds").value(kind.microseconds / options.runs);
      json.key("share").value(kind.microseconds / total);
      json.key("flops_per_second").value(kind.flops_per_second());
      json.key("bytes_per_second").value(kind.bytes_per_second());
    });
  });
}

}  // namespace headrace::cli
