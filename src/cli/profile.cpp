#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "commands.h"
#include "headrace/profile.h"
#include "reject.h"
#include "report.h"

namespace headrace::cli {
namespace {

/// Steps that do the same work on the same shape, as those of a network's layers do.
struct Kind {
  Profile::Step first;
  int count = 0;            ///< In all the calls.
  double microseconds = 0;  ///< Likewise.

  double per_second(double amount) const {
    return amount * count / std::max(microseconds, 1e-3) * 1e6;
  }
};

/// The costliest first.
std::vector<Kind> kinds_of(const std::vector<Profile::Call>& calls) {
  std::map<std::string, Kind> by_work;
  for (const Profile::Call& call : calls) {
    for (const Profile::Step& step : call.steps) {
      const std::string work = fmt::format("{} {} {} {}", step.operation, format_shape(step.shape),
                                           step.flops, step.bytes);
      Kind& kind = by_work.try_emplace(work, Kind{step}).first->second;
      ++kind.count;
      kind.microseconds += step.duration;
    }
  }
  std::vector<Kind> kinds;
  kinds.reserve(by_work.size());
  for (auto& [work, kind] : by_work) kinds.push_back(std::move(kind));
  std::ranges::stable_sort(kinds, std::greater<>(), &Kind::microseconds);
  return kinds;
}

std::string abridged(const std::string& text) {
  constexpr size_t kWidth = 40;
  return text.size() <= kWidth ? text : text.substr(0, kWidth - 3) + "...";
}

std::string as_text(const std::vector<Kind>& kinds, double total, const ProfileOptions& options) {
  Table rows{
      {"share", "us a call", "steps", "GFLOP/s", "GB/s", "operation", "shape", "first node"}};
  for (const Kind& kind : std::span(kinds).first(std::min<size_t>(kinds.size(), options.top))) {
    const Profile::Step& step = kind.first;
    rows.push_back({fmt::format("{:4.1f}%", 100 * kind.microseconds / total),
                    fmt::format("{:.1f}", kind.microseconds / options.runs),
                    std::to_string(kind.count / options.runs),
                    fmt::format("{:.1f}", kind.per_second(step.flops) / 1e9),
                    fmt::format("{:.1f}", kind.per_second(step.bytes) / 1e9),
                    abridged(step.operation), format_shape(step.shape),
                    step.nodes.empty() ? "" : step.nodes.front()});
  }
  return format_table(rows) + fmt::format("\n{:.1f} us a call in steps of {} kinds\n",
                                          total / options.runs, kinds.size());
}

}  // namespace

std::string profile(const Request& request, const ProfileOptions& options, Format format) {
  constexpr int kWarmUpRuns = 10;
  const Session session = Session::from_file(request.model, request.options);
  const Inputs inputs = describe_inputs(session, request);
  const NamedTensors tensors = make_tensors(session, inputs);
  for (int i = 0; i < std::min(options.runs, kWarmUpRuns); ++i) session.run(tensors);
  const RunOptions profiled{.profile = std::make_shared<Profile>()};
  for (int i = 0; i < options.runs; ++i) session.run(tensors, profiled);
  if (!options.trace.empty() &&
      !(std::ofstream(options.trace) << profiled.profile->trace()).flush())
    reject("cannot write '{}'", options.trace.string());

  const std::vector<Kind> kinds = kinds_of(profiled.profile->calls());
  double total = 0;
  for (const Kind& kind : kinds) total += kind.microseconds;
  if (format == Format::text)
    return format_table(input_rows(tensors, inputs)) + '\n' + as_text(kinds, total, options);

  JsonWriter json;
  json.key("device").value(to_string(session.device()));
  write_inputs(json, tensors, inputs);
  json.key("microseconds").value(total / options.runs);
  json.key("steps").objects(kinds, [&](const Kind& kind) {
    json.key("operation").value(kind.first.operation);
    json.key("shape").array(kind.first.shape);
    json.key("nodes").array(kind.first.nodes);
    json.key("count").value(kind.count / options.runs);
    json.key("microseconds").value(kind.microseconds / options.runs);
    json.key("share").value(kind.microseconds / total);
    json.key("flops_per_second").value(kind.per_second(kind.first.flops));
    json.key("bytes_per_second").value(kind.per_second(kind.first.bytes));
  });
  return json.finish();
}

}  // namespace headrace::cli
