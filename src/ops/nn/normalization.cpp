// Softmax and the norms. Half types compute in float32, whatever `stash_type` says.
#include <array>

#include "ops/families.h"

namespace headrace::ops {
namespace {

/// Normalizes over every axis from `axis` on.
Value normalize_tail(NormKind kind, const Value& x, int axis, double epsilon = 0) {
  return reshape(normalize(kind, merge_axes(x, axis, x.rank()), axis, epsilon), x.shape());
}

double epsilon_of(const Node& node) { return node.float_attr("epsilon", 1e-5F); }

// Before opset 13, these span every axis from `axis` to the last.
template <Value (*kFormula)(const Value&, int)>
Value lower_along_axis(const Node& node) {
  const Value& x = node.input(0);
  if (node.opset() >= 13) return kFormula(x, node.axis_attr("axis", x.rank(), -1));
  const int axis = node.axis_attr("axis", x.rank(), x.rank() > 1 ? 1 : 0);
  return reshape(kFormula(merge_axes(x, axis, x.rank()), axis), x.shape());
}

Value softmax(const Value& x, int axis) { return normalize(NormKind::softmax, x, axis); }
Value log_softmax(const Value& x, int axis) { return normalize(NormKind::log_softmax, x, axis); }

Value hardmax(const Value& x, int axis) {
  if (x.dim(axis) == 0) return x;
  const Value position = iota_along(axis, x.rank(), x.dim(axis));
  return cast(equal(position, arg_reduce(ReduceOp::maximum, x, axis)), x.dtype());
}

Value variance(const Value& x, const Axes& axes) {
  const Value deviation = x - mean(x, axes);
  return mean(deviation * deviation, axes);
}

Values lower_layer_norm(const Node& node) {
  const Value& x = node.input(0);
  const Value bias = node.optional_input(2);
  const int axis = node.axis_attr("axis", x.rank(), -1);
  Value y = normalize_tail(NormKind::standard, x, axis, epsilon_of(node));
  // PyTorch's tracing exporter gives a float32 input float16 parameters.
  const auto parameter = [&](const Value& given) {
    return broadcast_to(x.dtype() == DType::f32 ? widened(given) : given, x.shape());
  };
  y = y * parameter(node.input(1));
  if (bias) y = y + parameter(bias);
  if (node.output_count() == 1) return {y};
  const Axes axes = axis_range(axis, x.rank());
  const DType stash = node.type_attr("stash_type", DType::f32);
  return {y, cast(mean(widened(x), axes), stash),
          cast(1 / sqrt(variance(widened(x), axes) + epsilon_of(node)), stash)};
}

Value lower_rms_norm(const Node& node) {
  const Value &x = node.input(0), &scale = node.input(1);
  const int axis = node.axis_attr("axis", x.rank(), -1);
  return cast(normalize_tail(NormKind::rms, x, axis, epsilon_of(node)), scale.dtype()) *
         broadcast_to(scale, x.shape());
}

Value lower_instance_norm(const Node& node) {
  const Value& x = node.input(0);
  require_rank(x, "the input", 3);
  return normalize_tail(NormKind::standard, x, 2, epsilon_of(node)) *
             per_channel(node.input(1), x) +
         per_channel(node.input(2), x);
}

// Before opset 21, scale and bias are for each group.
Value lower_group_norm(const Node& node) {
  const Value& x = node.input(0);
  require_rank(x, "the input", 2);
  const int64_t groups = node.count_attr("num_groups");
  const Value grouped =
      split_axis(x, 1, {groups, divide_evenly(x.dim(1), groups, "the number of channels")});
  Value y = normalize_tail(NormKind::standard, grouped, 2, epsilon_of(node));
  if (node.opset() >= 21) y = reshape(y, x.shape());
  return reshape(y * per_channel(node.input(1), y) + per_channel(node.input(2), y), x.shape());
}

Values lower_batch_norm(const Node& node) {
  const Value x = with_rank(widened(node.input(0)), 2);
  // Without `spatial`, which opset 9 dropped, each position has statistics of its own.
  const auto parameter = [&](size_t index) {
    const Value given = cast(node.input(index), x.dtype());
    return given.rank() > 1 && !node.flag_attr("spatial", true) ? given : per_channel(given, x);
  };
  const auto normalized = [&](const Value& centre, const Value& spread) {
    const Value gain = parameter(1) / sqrt(spread + epsilon_of(node));
    const Value y = (x - centre) * gain + parameter(2);
    return cast(reshape(y, node.input(0).shape()), node.input(0).dtype());
  };
  if (!node.flag_attr("training_mode")) return {normalized(parameter(3), parameter(4))};

  Axes axes = axis_range(2, x.rank());
  axes.push_back(0);
  const Value centre = mean(x, axes), spread = variance(x, axes);
  const double momentum = node.float_attr("momentum", 0.9F);
  const auto running = [&](size_t index, const Value& current) {
    return cast(flattened(parameter(index) * momentum + current * (1 - momentum)),
                node.input(index).dtype());
  };
  return {normalized(centre, spread), running(3, centre), running(4, spread)};
}

// Before opset 9, two flags stood in place of the axes.
Value lower_mean_variance_norm(const Node& node) {
  const Value x = widened(node.input(0));
  const Value given = node.vector_attr("axes");
  const bool across_channels = node.flag_attr("across_channels");
  if (given && across_channels) {
    fail(ErrorKind::invalid_model, "only one of axes and across_channels may be given");
  }
  Axes axes;
  if (!across_channels) axes = node.axis_set(given ? given : ir::size_vector({0, 2, 3}), x.rank());
  if (axes.empty()) axes = axis_range(0, x.rank());
  Value y = x - mean(x, axes);
  if (node.flag_attr("normalize_variance", true))
    y = y / (sqrt(variance(x, axes)) + node.float_attr("epsilon", 1e-9F));
  return cast(y, node.input(0).dtype());
}

Value lower_lp_norm(const Node& node) {
  const Value x = widened(node.input(0));
  const Axes axes{node.axis_attr("axis", x.rank(), -1)};
  const int64_t p = node.count_attr("p", 2);
  if (p > 2) fail(ErrorKind::invalid_model, "p is {}, but must be 1 or 2", p);
  const Value norm = p == 1 ? sum(abs(x), axes) : sqrt(sum(x * x, axes));
  return cast(select(equal(norm, like(x, 0)), like(x, 0), x / norm), node.input(0).dtype());
}

// The sum over neighbouring channels is a pool that slides along them.
Value lower_lrn(const Node& node) {
  const Value x = widened(node.input(0));
  require_rank(x, "the input", 2);
  const int64_t size = node.count_attr("size");
  const Value squares = merge_axes(x * x, 2, x.rank());
  const Value sums = pool(ReduceOp::sum, squares, {{size}, {1}, {1}, {(size - 1) / 2}}, {x.dim(1)});
  const double weight = node.float_attr("alpha", 1e-4F) / static_cast<double>(size);
  const Value base = reshape(sums, x.shape()) * weight + node.float_attr("bias", 1);
  return cast(x / map(MapOp::power, {base, like(x, node.float_attr("beta", 0.75))}),
              node.input(0).dtype());
}

constexpr auto kOperators = std::to_array<Operator>({
    {"BatchNormalization", lower_batch_norm, 5, "epsilon momentum spatial is_test training_mode"},
    {"GroupNormalization", lower_group_norm, 3, "epsilon num_groups stash_type"},
    {"Hardmax", lower_along_axis<hardmax>, 1, "axis"},
    {"InstanceNormalization", lower_instance_norm, 3, "epsilon"},
    {"LRN", lower_lrn, 1, "alpha beta bias size"},
    {"LayerNormalization", lower_layer_norm, 3, "axis epsilon stash_type *"},
    {"LogSoftmax", lower_along_axis<log_softmax>, 1, "axis"},
    {"LpNormalization", lower_lp_norm, 1, "axis p"},
    {"MeanVarianceNormalization", lower_mean_variance_norm, 1,
     "across_channels axes epsilon normalize_variance"},
    {"RMSNormalization", lower_rms_norm, 2, "axis epsilon stash_type"},
    {"SimplifiedLayerNormalization", lower_rms_norm, 2, "axis epsilon stash_type *"},
    {"Softmax", lower_along_axis<softmax>, 1, "axis"},
});

}  // namespace

std::span<const Operator> normalization_operators() { return kOperators; }

}  // namespace headrace::ops
