#include "headrace/check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <ranges>
#include <utility>

#include "base/dtype.h"
#include "base/elements.h"
#include "ir/reference.h"
#include "lower/small_types.h"
#include "runtime/customise.h"
#include "runtime/session_factory.h"

namespace headrace {
namespace {

using Difference = CheckReport::Difference;

constexpr double kIncomparable = std::numeric_limits<double>::infinity();

/// The largest difference between two values, and the largest magnitude of the second.
struct Gap {
  double absolute = 0;
  double scale = 0;

  void add(const Tensor& got, const Tensor& want) {
    if (got.shape() != want.shape() ||
        (got.dtype() != want.dtype() && !(is_plain(got.dtype()) && is_plain(want.dtype())))) {
      absolute = kIncomparable;
    } else if (got.dtype() == DType::sequence) {
      if (got.items().size() != want.items().size()) absolute = kIncomparable;
      for (size_t i = 0; i < std::min(got.items().size(), want.items().size()); ++i)
        add(got.items()[i], want.items()[i]);
    } else if (got.dtype() == DType::map) {
      add(got.values(), want.values());
    } else if (got.dtype() == DType::string) {
      if (!std::ranges::equal(got.elements<std::string>(), want.elements<std::string>()))
        absolute = kIncomparable;
    } else if (got.dtype() != DType::none) {
      add_numbers(numbers_of(got), numbers_of(want));
    }
  }

  void add_numbers(const std::vector<double>& got, const std::vector<double>& want) {
    if (got.size() != want.size()) absolute = kIncomparable;
    for (size_t i = 0; i < std::min(got.size(), want.size()); ++i) {
      if (std::isfinite(want[i])) scale = std::max(scale, std::abs(want[i]));
      if (got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]))) continue;
      const double gap = std::abs(got[i] - want[i]);
      absolute = std::isnan(gap) ? kIncomparable : std::max(absolute, gap);
    }
  }

  static std::vector<double> numbers_of(const Tensor& array) {
    if (array.dtype() == DType::c64 || array.dtype() == DType::c128) {
      return to_reals({array.dtype() == DType::c64 ? DType::f32 : DType::f64,
                       {array.element_count(), 2},
                       array.data()});
    }
    return to_reals(lower::is_small(array.dtype())
                        ? ir::evaluate(lower::decoded(lower::any_weight(array, 0)))
                        : array);
  }
};

/// Gives each random node a seed, so that both runs draw the same numbers.
void seed_random_nodes(onnx::Graph& graph) {
  for (onnx::Node& node : graph.nodes) {
    for (auto& [name, attribute] : node.attributes) {
      if (auto* body = std::get_if<std::shared_ptr<onnx::Graph>>(&attribute))
        seed_random_nodes(**body);
    }
    if (!node.domain.empty() || node.outputs.empty()) continue;
    const auto seed = static_cast<uint16_t>(digest(node.outputs.front().text).low);
    if (node.op_type == "Dropout") node.attributes.try_emplace("seed", int64_t{seed});
    if (node.op_type.starts_with("Random") || node.op_type == "Bernoulli" ||
        node.op_type == "Multinomial") {
      node.attributes.try_emplace("seed", static_cast<float>(seed));
    }
  }
}

/// A model that can show the values of its main graph.
class ProbedModel {
 public:
  ProbedModel(const std::filesystem::path& path, SessionOptions options)
      : model_(runtime::read_model(path, options)), options_(std::move(options)) {
    options_.compile_ahead = false;
    seed_random_nodes(model_.graph);
    for (const onnx::Node& node : model_.graph.nodes) {
      for (const onnx::Name& output : node.outputs) {
        if (output.id != onnx::Name::kAbsent) values_.push_back({output, to_string(node)});
      }
    }
  }

  struct Value {
    onnx::Name name;
    std::string node;
  };

  const onnx::Graph& graph() const { return model_.graph; }
  /// In running order.
  const std::vector<Value>& values() const { return values_; }
  Device device() const { return device_; }

  /// The model's outputs and its first `count` values, each of which is then stored and not fused.
  NamedTensors run(const NamedTensors& inputs, size_t count) {
    onnx::Model shown = model_;
    for (const Value& value : std::span(values_).first(count)) {
      shown.graph.outputs.push_back(
          {value.name, {value.name.text, DType::none, std::nullopt}, false, ""});
    }
    const Session session = SessionFactory::from_model(std::move(shown), options_);
    device_ = session.device();
    NamedTensors results;
    auto info = session.outputs().begin();
    for (Tensor& output : session.run(inputs)) results[(info++)->name] = std::move(output);
    return results;
  }

 private:
  onnx::Model model_;
  SessionOptions options_;
  std::vector<Value> values_;
  Device device_;
};

/// The inputs in the float types that an original model takes.
NamedTensors inputs_for(const onnx::Graph& graph, NamedTensors inputs) {
  for (const onnx::Declaration& declared : graph.inputs) {
    const auto given = inputs.find(declared.name.text);
    if (given != inputs.end() && is_float(given->second.dtype()) && is_float(declared.info.dtype)) {
      given->second = converted(given->second, declared.info.dtype);
    }
  }
  return inputs;
}

SessionOptions for_reference(SessionOptions options) {
  options.reference = true;
  options.device = Device::cpu();
  options.stream.reset();
  options.precision = DType::f32;
  return options;
}

constexpr double kFloat32Tolerance = 1e-4;
constexpr double kFloat16Tolerance = 1e-2;  // TF32 has the same mantissa.
constexpr double kBfloat16Tolerance = 5e-2;
constexpr double kInt8Tolerance = kBfloat16Tolerance;  // Each has 8 significant bits.

/// Whether the node rounds to codes, where the least error in a value near a tie makes a whole
/// step.
bool quantizes(const onnx::Node& node) {
  constexpr std::array kPrefixes{"QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm"};
  return std::ranges::any_of(kPrefixes, [&](const char* x) { return node.op_type.starts_with(x); });
}

/// How far one step moves each value that holds computed codes, or that is dequantized from them.
std::map<std::string, double> rounding_steps(const onnx::Graph& graph, const NamedTensors& values) {
  std::map<std::string, double> steps;
  for (const onnx::Node& node : graph.nodes) {
    if (node.outputs.empty() || !values.contains(node.outputs[0].text)) continue;
    const std::string& output = node.outputs[0].text;
    const DType dtype = values.at(output).dtype();
    if (quantizes(node) && is_plain(dtype) && !is_float(dtype)) steps[output] = 1;
    if (node.op_type != "DequantizeLinear" || !steps.contains(node.inputs[0].text)) continue;
    const auto scale = std::ranges::find(graph.initializers, node.inputs[1].text,
                                         [](const onnx::Initializer& x) { return x.name.text; });
    if (scale != graph.initializers.end() && scale->tensor.element_count() == 1)
      steps[output] = std::abs(Gap::numbers_of(scale->tensor).front());
  }
  return steps;
}

double default_tolerance(const onnx::Graph& graph, const NamedTensors& values, DType precision,
                         bool rounds_to_tf32) {
  if (std::ranges::any_of(graph.nodes, quantizes)) return kInt8Tolerance;
  const auto uses = [&](DType dtype) {
    return dtype == precision ||
           std::ranges::any_of(values | std::views::values,
                               [&](const Tensor& x) { return x.dtype() == dtype; });
  };
  if (uses(DType::bf16)) return kBfloat16Tolerance;
  return uses(DType::f16) || rounds_to_tf32 ? kFloat16Tolerance : kFloat32Tolerance;
}

}  // namespace

CheckReport check(const std::filesystem::path& model, const NamedTensors& inputs,
                  const CheckOptions& options) {
  if (!(options.tolerance.value_or(0) >= 0)) {
    fail(ErrorKind::invalid_argument, "the tolerance is {}, but must be 0 or more",
         options.tolerance.value_or(0));
  }
  ProbedModel tested(model, options.session);
  ProbedModel reference(options.original.empty() ? model : options.original,
                        for_reference(options.session));
  const std::vector<ProbedModel::Value>& values = tested.values();
  const NamedTensors as_usual = tested.run(inputs, 0);
  const NamedTensors all = tested.run(inputs, values.size());
  const NamedTensors want =
      reference.run(inputs_for(reference.graph(), inputs), reference.values().size());

  CheckReport report;
  report.device = tested.device();
  report.tolerance = options.tolerance.value_or(
      default_tolerance(tested.graph(), all, options.session.precision,
                        report.device.kind == Device::Kind::cuda && options.session.use_tf32));
  const auto difference = [&](const NamedTensors& got, const std::string& name) {
    if (!want.contains(name))
      fail(ErrorKind::invalid_argument, "the original has no value '{}'", name);
    Gap gap;
    gap.add(got.at(name), want.at(name));
    const auto source = std::ranges::find(
        values, name, [](const ProbedModel::Value& value) { return value.name.text; });
    return Difference{name, source == values.end() ? "" : source->node, gap.absolute,
                      gap.absolute == 0 ? 0 : gap.absolute / gap.scale};
  };
  // One step is a large share of a value that uses little of its range.
  const auto steps =
      options.tolerance ? std::map<std::string, double>{} : rounding_steps(tested.graph(), all);
  const auto parts = [&](const Difference& found) {
    const auto step = steps.find(found.value);
    const bool is_one_step = step != steps.end() && std::round(found.absolute / step->second) <= 1;
    return found.error > report.tolerance && !is_one_step;
  };
  const auto outputs_part = [&](const NamedTensors& got) {
    return std::ranges::any_of(tested.graph().outputs, [&](const onnx::Declaration& output) {
      return parts(difference(got, output.name.text));
    });
  };
  for (const onnx::Declaration& output : tested.graph().outputs)
    report.outputs.push_back(difference(as_usual, output.name.text));
  if (!outputs_part(as_usual)) return report;

  if (outputs_part(all) || values.empty()) {
    for (const ProbedModel::Value& value : values) {
      if (!want.contains(value.name.text)) continue;
      report.first = difference(all, value.name.text);
      if (parts(*report.first)) return report;
    }
    report.first = *std::ranges::find_if(report.outputs, parts);
    return report;
  }
  // Storing every value hides the fault, so this looks for the one whose storing first does.
  const auto counts = std::views::iota(size_t{1}, values.size());
  const auto hides = std::ranges::partition_point(
      counts, [&](size_t count) { return outputs_part(tested.run(inputs, count)); });
  report.first = difference(all, values[hides - counts.begin()].name.text);
  report.only_when_fused = true;
  return report;
}

}  // namespace headrace
