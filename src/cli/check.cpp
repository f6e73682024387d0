#include "headrace/check.h"

#include <fmt/format.h>

#include <algorithm>

#include "commands.h"
#include "progress.h"
#include "report.h"

namespace headrace::cli {
namespace {

using Difference = CheckReport::Difference;

std::string verdict(const CheckReport& report) {
  if (!report.first) {
    const bool needs_step = std::ranges::any_of(
        report.outputs, [&](const Difference& output) { return output.error > report.tolerance; });
    return fmt::format("On {}, every output is within {:g}{} of the reference.\n",
                       to_string(report.device), report.tolerance,
                       needs_step ? ", or one rounding step," : "");
  }
  const Difference& first = *report.first;
  if (report.only_when_fused) {
    return fmt::format(
        "On {}, the outputs part from the reference only while {} is fused with other nodes.\n",
        to_string(report.device), first.node);
  }
  return fmt::format(
      "On {}, the model first parts from the reference at {}:\n'{}' is off by {:.3g}, an error of "
      "{:.3g} where {:g} is allowed.\n",
      to_string(report.device), first.node.empty() ? "an output" : first.node, first.value,
      first.absolute, first.error, report.tolerance);
}

void write_difference(JsonWriter& json, const Difference& difference) {
  json.key("value").value(difference.value);
  json.key("node").value(difference.node);
  json.key("absolute").value(difference.absolute);
  json.key("error").value(difference.error);
}

}  // namespace

Checked check(const ModelArguments& arguments, CheckOptions options, Format format) {
  Progress progress("loading");
  const Session session = Session::from_file(arguments.model, arguments.options);
  const Inputs inputs = describe_inputs(session, arguments);
  const NamedTensors tensors = make_tensors(session, inputs);
  options.session = arguments.options;
  progress.begin("comparing with the reference");
  const CheckReport report = advising_on_shapes(
      inputs, [&] { return headrace::check(arguments.model, tensors, options); });

  if (format == Format::text) {
    Table rows = input_rows(tensors, inputs);
    for (const Difference& output : report.outputs) {
      rows.push_back(
          {"output", output.value,
           fmt::format("off by {:.3g}, an error of {:.3g}", output.absolute, output.error)});
    }
    return {format_table(rows) + '\n' + verdict(report), !report.first};
  }
  const auto write_fields = [&](JsonWriter& json) {
    json.key("device").value(to_string(report.device));
    write_inputs(json, tensors, inputs);
    json.key("tolerance").value(report.tolerance);
    json.key("outputs").objects(report.outputs,
                                [&](const Difference& output) { write_difference(json, output); });
    json.key("agrees").value(!report.first);
    if (report.first) {
      write_difference(json, *report.first);
      json.key("only_when_fused").value(report.only_when_fused);
    }
  };
  return {json_line(write_fields), !report.first};
}

}  // namespace headrace::cli
