// Resize and Upsample, one axis at a time.
#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <utility>

#include "base/elements.h"
#include "ops/families.h"
#include "ops/quantization/quantization.h"

namespace headrace::ops {
namespace {

/// How one axis is resized. Its scale is `to / from`: a fraction keeps whole positions exact.
struct Scaling {
  int axis = 0;
  Dim size;
  Value to;
  Value from;
  /// The same fraction, if it is one of sizes. It then takes no graph break to size a filter.
  std::optional<std::pair<Dim, Dim>> sizes = {};
  Value crop_start = {};  ///< With `crop_end`, the region of interest as parts of the axis.
  Value crop_end = {};
};

/// Opset 11 added every attribute but `mode`.
bool is_legacy(const Node& node) { return node.opset() < 11; }

std::string_view transformation(const Node& node) {
  if (is_legacy(node)) return "asymmetric";
  return node.choice_attr("coordinate_transformation_mode",
                          {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric",
                           "align_corners", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
}

Value real(const Dim& size) { return cast(ir::size_scalar(size), DType::f32); }

// Scales that are fed as an input stay data, so that one Program serves them all. Only which of
// them are 1 is a guard.
std::vector<Scaling> by_scales(const Node& node, const Axes& axes, const Value& given) {
  const Value scales = cast(given, DType::f32);
  const Value is_valid = (scales > 0) & (scales <= like(scales, kLargestAttribute));
  const Value is_one = cast(equal(scales, like(scales, 1)), DType::i64);
  const Integers kinds = node.integers(select(is_valid, is_one, like(is_one, -1)));
  std::vector<Scaling> scalings;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (kinds[i] < 0) {
      fail(ErrorKind::invalid_argument, "a scale is {}, but must be positive and finite",
           node.reals(scales)[i]);
    }
    const Dim& length = node.input(0).dim(axes[i]);
    if (kinds[i] == 1) {
      scalings.push_back({axes[i], length, real(1), real(1)});
      continue;
    }
    const Value scale = as_scalar(slice(scales, 0, static_cast<int64_t>(i), 1));
    // In float32, as ONNX Runtime does, so that 0.7 of 10 is 7.
    const Dim size = max(node.size(cast(real(length) * scale, DType::i64)), 0);
    scalings.push_back({axes[i], size, scale, real(1)});
  }
  return scalings;
}

std::vector<Scaling> by_scales(const Node& node, const Axes& axes,
                               const std::vector<double>& scales) {
  return by_scales(node, axes, ir::constant(from_reals(DType::f32, {std::ssize(scales)}, scales)));
}

std::vector<Scaling> by_sizes(const Node& node, const Axes& axes, const Shape& sizes) {
  const auto policy =
      node.choice_attr("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const auto given = [&](size_t i) { return node.input(0).dim(axes[i]); };
  size_t leader = 0;
  for (size_t i = 1; i < axes.size() && policy != "stretch"; ++i) {
    if ((sizes[i] * given(leader) < sizes[leader] * given(i)) == (policy == "not_larger"))
      leader = i;
  }
  std::vector<Scaling> scalings;
  for (size_t i = 0; i < axes.size(); ++i) {
    const size_t k = policy == "stretch" ? i : leader;
    const Dim size =
        k == i ? sizes[i] : floor_div(2 * given(i) * sizes[k] + given(k), max(2 * given(k), 1));
    scalings.push_back(
        {axes[i], size, real(sizes[k]), real(given(k)), std::pair(sizes[k], given(k))});
  }
  return scalings;
}

std::vector<Scaling> read_scalings(const Node& node) {
  const int rank = node.input(0).rank();
  const Value listed = node.vector_attr("axes");
  const Axes axes =
      listed && listed.element_count() != 0 ? node.axes(listed, rank) : axis_range(0, rank);
  const auto read = [&](size_t index, size_t count, std::string_view name) {
    const Value given = node.optional_input(index);
    if (!given || given.element_count() == 0) return Value();
    if (given.element_count() != static_cast<int64_t>(count)) {
      fail(ErrorKind::invalid_argument, "{} has shape {}, but must hold {} numbers", name,
           given.shape(), count);
    }
    return flattened(given);
  };
  if (node.opset() < 7) {
    if (rank != 4)
      fail(ErrorKind::invalid_argument, "the input has {} axes, but must have 4", rank);
    return by_scales(node, axes,
                     std::vector<double>{1, 1, node.attr<float>("height_scale"),
                                         node.attr<float>("width_scale")});
  }
  if (const auto scales = node.find_attr<std::vector<float>>("scales")) {
    if (scales->size() != axes.size()) {
      fail(ErrorKind::invalid_argument, "there are {} scales for {} axes", scales->size(), rank);
    }
    return by_scales(node, axes, std::vector<double>(scales->begin(), scales->end()));
  }
  const Value scales = read(is_legacy(node) ? 1 : 2, axes.size(), "scales");
  const Value sizes = read(3, axes.size(), "sizes");
  if (bool(scales) == bool(sizes)) fail(ErrorKind::invalid_model, "needs either scales or sizes");
  std::vector<Scaling> scalings = scales ? by_scales(node, axes, scales)
                                         : by_sizes(node, axes, checked_shape(node.sizes(sizes)));
  if (transformation(node) == "tf_crop_and_resize") {
    const Value roi = read(1, 2 * axes.size(), "roi");
    if (!roi) fail(ErrorKind::invalid_model, "tf_crop_and_resize needs a roi");
    for (int64_t i = 0; i < std::ssize(axes); ++i) {
      scalings[i].crop_start = cast(slice(roi, 0, i, 1), DType::f32);
      scalings[i].crop_end = cast(slice(roi, 0, std::ssize(axes) + i, 1), DType::f32);
    }
  }
  return scalings;
}

/// Where each position of the result lies along the input's axis of `length`.
Value source_coordinates(const Node& node, const Scaling& scaling, const Dim& length) {
  const std::string_view mode = transformation(node);
  const Value y = cast(ir::iota(scaling.size), DType::f32);
  const Value last = real(length - 1);
  const Value intervals = real(max(scaling.size - 1, 1));
  const Value is_single = real(scaling.size) < 2;
  const auto unscaled = [&](const Value& position) { return position * scaling.from / scaling.to; };
  if (mode == "asymmetric") return unscaled(y);
  if (mode == "align_corners") return y * last / intervals;
  if (mode == "tf_half_pixel_for_nn") return unscaled(y + 0.5);
  if (mode == "tf_crop_and_resize") {
    const Value extent = (scaling.crop_end - scaling.crop_start) * last;
    return select(is_single, extent / 2, y * extent / intervals) + scaling.crop_start * last;
  }
  Value centred = unscaled(y + 0.5) - 0.5;
  if (mode == "pytorch_half_pixel") return select(is_single, like(y, 0), centred);
  if (mode == "half_pixel") return centred;
  return centred + (real(length) - unscaled(real(scaling.size))) / 2;
}

Value nearest_positions(const Node& node, const Scaling& scaling, const Value& coordinates) {
  const auto ceil = [](const Value& x) { return map(MapOp::ceil, {x}); };
  if (is_legacy(node))
    return select(scaling.to < scaling.from, ceil(coordinates), floor(coordinates));
  const auto mode = node.choice_attr("nearest_mode",
                                     {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  if (mode == "round_prefer_floor") return ceil(coordinates - 0.5);
  if (mode == "round_prefer_ceil") return floor(coordinates + 0.5);
  return mode == "floor" ? floor(coordinates) : ceil(coordinates);
}

Value linear_weight(const Value& distance) { return maximum(1 - abs(distance), like(distance, 0)); }

Value cubic_weight(const Value& distance, double a) {
  const Value d = minimum(abs(distance), like(distance, 2));
  return select(d < 1, (d * (a + 2) - (a + 3)) * d * d + 1, (d - 1) * (d - 2) * (d - 2) * a);
}

/// The pixels that each position of the result reads, as `[positions, taps]`.
struct Filter {
  Value taps;  ///< They may lie outside the axis.
  Value weights;
};

/// `distance`, made whole where it is so but for rounding `error`. The filters are zero there.
Value snapped(const Value& distance, const Value& error) {
  const Value whole = map(MapOp::round, {distance});
  return select(abs(distance - whole) <= error, whole, distance);
}

// The taps beyond an edge all read its pixel, whose infinity would cancel in weights of both signs.
Value joined_at_edges(const Filter& filter, const Dim& length) {
  const auto& [taps, weights] = filter;
  const Value first = minimum(slice(taps, 1, taps.dim(1) - 1, 1), real(0));
  const Value last = maximum(slice(taps, 1, 0, 1), real(length - 1));
  const auto only = [&](const Value& where, const Value& x) {
    return select(where, x, like(x, 0));
  };
  const Value joined = weights + only(equal(taps, first), sum(only(taps < first, weights), {1})) +
                       only(equal(taps, last), sum(only(last < taps, weights), {1}));
  return only((first <= taps) & (taps <= last), joined);
}

// To antialias is to widen the filter by as much as the axis shrinks.
Filter interpolating_filter(const Node& node, const Scaling& scaling, const Value& coordinates,
                            const Dim& length, bool cubic) {
  constexpr double kRounding = 0x1p-22;
  const bool antialias = node.flag_attr("antialias");
  const Value width = antialias ? maximum(scaling.from / scaling.to, real(1)) : real(1);
  const int64_t radius = cubic ? 2 : 1;
  const Dim reach = max(
      antialias && scaling.sizes
          ? ceil_div(scaling.sizes->second * radius, max(scaling.sizes->first, 1))
          : node.size(cast(map(MapOp::ceil, {width * static_cast<double>(radius)}), DType::i64)),
      radius);
  const Value centres = unsqueeze(coordinates, 1);
  const Value taps = floor(centres) + (cast(ir::iota(2 * reach), DType::f32) - real(reach - 1));
  Value distance = (taps - centres) / width;
  if (antialias) distance = snapped(distance, (abs(centres) / width + 1) * kRounding);
  Value weights = cubic ? cubic_weight(distance, node.float_attr("cubic_coeff_a", -0.75))
                        : linear_weight(distance);
  const bool excludes = node.flag_attr("exclude_outside");
  if (excludes) weights = select(~(taps < 0) & (taps < real(length)), weights, like(taps, 0));
  if (excludes || antialias) weights = weights / sum(weights, {1});
  return {taps, cubic && !excludes ? joined_at_edges({taps, weights}, length) : weights};
}

/// Whether float32 holds every value of the type.
bool fits_float32(DType dtype) { return dtype == DType::f32 || size_of(dtype) <= 2; }

Value resize_axis(const Node& node, const Value& x, const Scaling& scaling, std::string_view mode) {
  const int axis = scaling.axis;
  const Dim& length = x.dim(axis);
  if (length == 0 && scaling.size != 0) {
    fail(ErrorKind::invalid_argument, "cannot resize an empty axis to {}", scaling.size);
  }
  const Value coordinates = source_coordinates(node, scaling, length);
  const auto clamped = [last = ir::size_scalar(length - 1)](const Value& taps) {
    return clamp(cast(taps, DType::i64), like(last, 0), last);
  };
  Value y;
  if (mode != "nearest") {
    const Filter filter = interpolating_filter(node, scaling, coordinates, length, mode == "cubic");
    const DType computed = fits_float32(x.dtype()) ? DType::f32 : DType::f64;
    y = resample(x, axis, clamped(filter.taps), cast(filter.weights, computed));
  } else {
    const Value positions = clamped(nearest_positions(node, scaling, coordinates));
    y = fits_float32(x.dtype())
            ? cast(resample(x, axis, unsqueeze(positions, 1), real(1)), x.dtype())
            : take(x, positions, axis);
  }
  if (!scaling.crop_start) return y;
  const Value outside = (coordinates < 0) | (real(length - 1) < coordinates);
  return select(with_rank(outside, x.rank() - axis),
                like(y, node.float_attr("extrapolation_value", 0)), y);
}

Value lower_resize(const Node& node) {
  const Value& input = node.input(0);
  const auto mode = node.choice_attr("mode", {"nearest", "linear", "cubic", "bilinear"});
  std::vector<Scaling> scalings = read_scalings(node);
  std::erase_if(scalings, [&](const Scaling& scaling) {
    return !scaling.crop_start && scaling.to == scaling.from &&
           scaling.size == input.dim(scaling.axis);
  });
  // An inner axis is the slowest to resample, so its turn comes when the tensor is smallest. Any
  // order is right, so the samples decide and leave no guard.
  std::ranges::sort(scalings, {}, [&](const Scaling& scaling) {
    const bool shrinks = scaling.size.sample() < input.dim(scaling.axis).sample();
    return std::pair(!shrinks, shrinks ? scaling.axis : -scaling.axis);
  });
  Value x = input;
  for (const Scaling& scaling : scalings) x = resize_axis(node, x, scaling, mode);
  if (is_float(x.dtype()) && !is_float(input.dtype())) {
    x = quantized(x, like(x, 1), like(input, 0));
  }
  return cast(x, input.dtype());
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Resize", lower_resize, 4,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
     "extrapolation_value keep_aspect_ratio_policy mode nearest_mode"},
    {"Upsample", lower_resize, 2, "mode scales height_scale width_scale"},
});

}  // namespace

std::span<const Operator> resize_operators() { return kOperators; }

}  // namespace headrace::ops
