#include <fmt/format.h>

#include <algorithm>

#include "commands.h"
#include "progress.h"
#include "report.h"

namespace headrace::cli {
namespace {

bool has_fixed_shape(const TensorInfo& info) {
  const auto is_fixed = [](const Extent& extent) { return extent.size.has_value(); };
  return info.shape && std::ranges::all_of(*info.shape, is_fixed);
}

std::string type_of(const TensorInfo& info) {
  return is_array(info.dtype) && !info.optional ? to_string(info.dtype) : onnx_type_name(info);
}

void add_declarations(Table& rows, const char* role, const std::vector<TensorInfo>& infos) {
  for (const TensorInfo& info : infos) {
    std::vector<std::string> axes;
    for (const Extent& extent : info.shape.value_or(std::vector<Extent>{})) {
      axes.push_back(extent.size ? std::to_string(*extent.size) : extent.name);
      if (axes.back().empty()) axes.back() = "?";
    }
    rows.push_back({role, info.name, type_of(info)});
    if (is_array(info.dtype)) rows.back().push_back(info.shape ? format_list(axes) : "any shape");
  }
}

std::string format_plan(const PlanReport& plan, Device device) {
  Table kernels;
  for (const PlanReport::Kernel& kernel : plan.kernels) {
    kernels.push_back({std::to_string(kernels.size() + 1), kernel.operation,
                       to_string(kernel.dtype), format_shape(kernel.shape), kernel.node});
  }
  const char* const rest = plan.complete ? "" : ", then more that depend on the inputs' values";
  return format_table(kernels) + '\n' +
         format_table({
             {"device", to_string(device)},
             {"kernels", fmt::format("{}{}", plan.kernels.size(), rest)},
             {"weights", format_bytes(plan.weight_bytes)},
             {"scratch", format_bytes(plan.scratch_bytes) + " for each concurrent call"},
         });
}

void write_declarations(JsonWriter& json, const std::vector<TensorInfo>& infos) {
  const auto write_extent = [&](const Extent& extent) {
    if (extent.size) return json.value(*extent.size);
    if (extent.name.empty()) return json.null();
    json.value(extent.name);
  };
  json.objects(infos, [&](const TensorInfo& info) {
    json.key("name").value(info.name);
    json.key("dtype").value(type_of(info));
    json.key("shape");
    if (!info.shape) return json.null();
    json.array([&] { std::ranges::for_each(*info.shape, write_extent); });
  });
}

void write_plan(JsonWriter& json, const PlanReport& plan) {
  json.key("kernels").objects(plan.kernels, [&](const PlanReport::Kernel& kernel) {
    json.key("operation").value(kernel.operation);
    json.key("node").value(kernel.node);
    write_type_and_shape(json, kernel.dtype, kernel.shape);
  });
  json.key("complete").value(plan.complete);
  json.key("weight_bytes").value(plan.weight_bytes);
  json.key("scratch_bytes").value(plan.scratch_bytes);
}

}  // namespace

std::string inspect(const ModelArguments& arguments, Format format) {
  Progress progress("loading");
  const Session session = Session::from_file(arguments.model, arguments.options);
  std::optional<PlanReport> plan;
  if (!arguments.shapes.empty() || !arguments.files.empty() ||
      std::ranges::all_of(session.inputs(), has_fixed_shape)) {
    progress.begin("compiling");
    const Inputs inputs = describe_inputs(session, arguments);
    plan = advising_on_shapes(inputs, [&] { return session.inspect(inputs.shapes); });
  }

  if (format == Format::text) {
    Table rows;
    add_declarations(rows, "input", session.inputs());
    add_declarations(rows, "output", session.outputs());
    return format_table(rows) + '\n' +
           (plan ? format_plan(*plan, session.device())
                 : "Add --shape NAME=1x128 to see the kernels and memory for a shape.\n");
  }
  return json_line([&](JsonWriter& json) {
    json.key("device").value(to_string(session.device()));
    write_declarations(json.key("inputs"), session.inputs());
    write_declarations(json.key("outputs"), session.outputs());
    if (plan) write_plan(json, *plan);
  });
}

}  // namespace headrace::cli
