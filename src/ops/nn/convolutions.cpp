// Convolutions. As ONNX defines them, Conv multiplies the zeros of its padding, and ConvTranspose
// only its input. That shows only where a weight is infinite or NaN.
#include "ops/nn/convolutions.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/elements.h"
#include "ir/reference.h"
#include "ir/simplify.h"
#include "ops/families.h"
#include "ops/nn/window.h"

namespace headrace::ops {
namespace {

/// `x` without the zeros that a Pad put around it, which become the window's pads.
Value absorb_padding(const Value& x, ir::Window& window) {
  const auto* joined = x.as<ir::Concat>();
  if (joined == nullptr || joined->axis < 2) return x;
  const bool before = uniform_number(x.inputs().front()) == 0;
  const bool after = uniform_number(x.inputs().back()) == 0;
  if (x.inputs().size() != 1 + size_t{before} + size_t{after}) return x;
  Dim& pad = window.pads[joined->axis - 2];
  if (before) pad = pad + x.input(0).dim(joined->axis);
  return absorb_padding(x.input(before ? 1 : 0), window);
}

bool is_known_finite(const Value& weights) {
  if (!is_float(weights.dtype())) return true;
  if (!weights.is_constant()) return false;
  const Tensor elements = ir::evaluate(ir::unbroadcast(weights));
  const auto is_finite = [](auto weight) { return std::isfinite(weight); };
  if (elements.dtype() == DType::f32)
    return std::ranges::all_of(elements.elements<const float>(), is_finite);
  return std::ranges::all_of(to_reals(elements), is_finite);
}

/// `x` with the window's padding stored around it, which leaves the window none.
Value with_stored_padding(Value x, PlacedWindow& placed) {
  for (size_t i = 0; i < placed.positions.size(); ++i) {
    const Dim before = std::exchange(placed.window.pads[i], 0);
    x = pad(x, 2 + static_cast<int>(i), before, placed.pads_after[i], like(x, 0));
  }
  return x;
}

/// The result in ONNX's order of axes, from one in NHWC.
Value with_bias(const Value& y, const Value& bias) {
  return channels_first(bias ? y + flattened(per_channel(bias, channels_first(y))) : y);
}

Value lower_conv(const Node& node) {
  const Value &x = node.input(0), &weights = node.input(1);
  PlacedWindow placed = place_window(node, spatial_shape(x), kernel_size(node, weights));
  const int64_t groups = node.count_attr("group", 1);
  // Depthwise kernels skip the taps that fall in the padding.
  const bool is_depthwise = weights.dim(1).is(1) && weights.dim(0).is(groups);
  const Value inner = is_depthwise && !is_known_finite(weights) ? with_stored_padding(x, placed)
                                                                : absorb_padding(x, placed.window);
  return with_bias(
      conv(channels_last(inner), channels_last(weights), placed.window, groups, placed.positions),
      node.optional_input(2));
}

/// The part of one axis of a transposed convolution's whole result that the node asks for.
struct Crop {
  Dim start;
  Dim size;
};

Crop crop_of(const Node& node, const ir::Window& window, size_t axis, const Dim& length) {
  const size_t rank = window.size.size();
  const std::string_view mode = auto_pad(node);
  const Dim whole = (length - 1) * window.strides[axis] + span_of(window, axis) +
                    window_attr(node, "output_padding", rank, 0)[axis];
  const size_t stated = node.find_attr<Integers>("output_shape").value_or(Integers()).size();
  if (stated == 0 && !mode.starts_with("SAME")) {
    const Integers pads = explicit_pads(node, rank);
    return {pads[axis], whole - pads[axis] - pads[rank + axis]};
  }
  // Some exporters list the batch and the channels too.
  const size_t skipped = stated == rank + 2 ? 2 : 0;
  const Dim size = stated == 0
                       ? length * window.strides[axis]
                       : window_attr(node, "output_shape", skipped + rank, 0)[skipped + axis];
  const Dim excess = max(whole - size, 0);
  return {mode == "SAME_UPPER" ? floor_div(excess, 2) : ceil_div(excess, 2), size};
}

/// Along an axis of stride s, a transposed convolution's results r, r + s, r + 2s... are *phase* r:
/// a plain convolution with some of the taps. These are adjacent phases that share a window, and
/// whose taps in it are adjacent too.
struct Phases {
  int64_t first;
  int64_t count;
  int64_t first_tap;
  int64_t taps;   ///< Of each phase.
  int64_t shift;  ///< Result i of a phase has its first tap on input i - shift.
};

/// A transposed convolution as plain ones, which compute phases as further channels. Neither the
/// input nor the weights are filled with zeros, which would cost time, and spread a NaN.
class TransposedConv {
 public:
  /// Each phase gets `positions` results. If a weight `may_be_infinite`, or NaN, its products with
  /// the padding of those convolutions must be left out, so each has a single tap.
  TransposedConv(Value x, ir::Window window, int64_t groups, Shape positions, bool may_be_infinite)
      : x_(std::move(x)),
        window_(std::move(window)),
        groups_(groups),
        positions_(std::move(positions)),
        may_be_infinite_(may_be_infinite) {}

  /// `[N, positions_0, phases_0, positions_1, phases_1..., O]`, for weights
  /// `[C, O / groups, window...]`. Along the first axes, only the `chosen` phases.
  Value all_phases(const Value& weights, std::vector<Phases> chosen = {}) const {
    const size_t axis = chosen.size();
    if (axis == window_.size.size()) return convolved(weights, chosen);
    const int phase_axis = 2 + 2 * static_cast<int>(axis);
    Value sum;
    Values parts;
    int64_t done = 0;
    // No tap reaches some phases, if the window is narrower than the stride or is dilated.
    const auto zeros = [&](const Value& like, int64_t count) {
      Shape shape = like.shape();
      shape[phase_axis] = count;
      return filled(shape, 0, like.dtype());
    };
    const auto add_parts = [&] {
      parts.push_back(zeros(parts.back(), window_.strides[axis] - std::exchange(done, 0)));
      sum = plus_optional(ir::concat(std::exchange(parts, {}), phase_axis), sum);
    };
    chosen.emplace_back();
    for (const Phases& phases : parts_along(weights, axis)) {
      if (phases.first < done) add_parts();
      chosen.back() = phases;
      const Value part = all_phases(weights, chosen);
      parts.insert(parts.end(), {zeros(part, phases.first - done), part});
      done = phases.first + phases.count;
    }
    add_parts();
    return sum;
  }

 private:
  /// The taps of one phase lie this far apart.
  int64_t period(size_t axis) const {
    return window_.strides[axis] / std::gcd(window_.strides[axis], window_.dilations[axis]);
  }

  std::vector<Phases> parts_along(const Value& weights, size_t axis) const {
    if (may_be_infinite_) return by_single_taps(axis);
    return is_narrow(weights, axis) ? by_taps(axis) : by_phases(axis);
  }

  std::vector<Phases> by_single_taps(size_t axis) const {
    const int64_t size = window_.size[axis], stride = window_.strides[axis];
    const int64_t together = window_.dilations[axis] == 1 ? stride : 1;
    std::vector<Phases> all;
    for (int64_t tap = 0; tap < size; tap += together) {
      const int64_t offset = tap * window_.dilations[axis];
      all.push_back({offset % stride, std::min(together, size - tap), tap, 1, offset / stride});
    }
    return all;
  }

  /// With few filters, reading the windows is most of the work, and each tap should be read once.
  bool is_narrow(const Value& weights, size_t axis) const {
    constexpr int64_t kMostFilters = 4;
    return groups_ == 1 && weights.dim(1) <= kMostFilters && window_.dilations[axis] == 1 &&
           window_.size[axis] > window_.strides[axis];
  }

  /// The taps that all phases have, and then the last one of those that have one more.
  std::vector<Phases> by_taps(size_t axis) const {
    const int64_t stride = window_.strides[axis];
    const int64_t taps = window_.size[axis] / stride, longer = window_.size[axis] % stride;
    std::vector<Phases> all{{0, stride, 0, taps, 0}};
    if (longer > 0) all.push_back({0, longer, taps * stride, 1, taps});
    return all;
  }

  /// Each phase with all of its taps.
  std::vector<Phases> by_phases(size_t axis) const {
    const int64_t size = window_.size[axis], stride = window_.strides[axis];
    std::vector<Phases> all;
    for (int64_t tap = 0; tap < std::min(size, period(axis)); ++tap) {
      const int64_t offset = tap * window_.dilations[axis];
      const Phases next{offset % stride, 1, tap, (size - tap - 1) / period(axis) + 1,
                        offset / stride};
      if (window_.dilations[axis] == 1 && !all.empty() && all.back().taps == next.taps) {
        ++all.back().count;
      } else {
        all.push_back(next);
      }
    }
    std::ranges::sort(all, {}, &Phases::first);
    return all;
  }

  /// The weights of `phases`, with their axis as `[taps, phases]`.
  Value taps_of(const Value& weights, int axis, const Phases& phases) const {
    const int along = 2 + axis;
    Values taps;
    if (phases.count == 1 || phases.count == period(axis)) {
      const int64_t step = phases.count == 1 ? period(axis) : 1;
      taps.push_back(slice(weights, along, phases.first_tap, phases.taps * phases.count, step));
    } else {
      for (int64_t i = 0; i < phases.taps; ++i)
        taps.push_back(slice(weights, along, phases.first_tap + i * period(axis), phases.count));
    }
    return reverse(split_axis(ir::concat(taps, along), along, {phases.taps, phases.count}), along);
  }

  Value convolved(Value weights, const std::vector<Phases>& chosen) const {
    const auto rank = static_cast<int>(chosen.size());
    ir::Window window{{}, Integers(rank, 1), {}, {}};
    Shape channels{groups_};
    Axes order{0};
    for (int i = 0; i < rank; ++i) {
      const int64_t dilation = window_.dilations[i] * period(i) / window_.strides[i];
      window.size.push_back(chosen[i].taps);
      window.dilations.push_back(dilation);
      window.pads.emplace_back(chosen[i].shift + (chosen[i].taps - 1) * dilation);
      channels.emplace_back(chosen[i].count);
      order.push_back(4 + 2 * i);
    }
    channels.push_back(weights.dim(1));
    order.push_back(2);
    for (int i = 0; i < rank; ++i) order.push_back(3 + 2 * i);
    order.push_back(1);

    for (int i = rank; i-- > 0;) weights = taps_of(weights, i, chosen[i]);
    const Dim per_group = divide_evenly(weights.dim(0), groups_, "the number of channels");
    // As `[groups * phases * O / groups, taps..., C / groups]`.
    weights = merge_axes(permute(split_axis(weights, 0, {groups_, per_group}), order), 0, 2 + rank);
    Value y = conv(x_, weights, window, groups_, positions_);
    for (int i = 0; i < rank && may_be_infinite_; ++i) {
      const Value position = iota_along(1 + i, y.rank(), positions_[i]);
      const Dim& first = window.pads[i];
      const Value reads_input = (ir::size_scalar(first) <= position) &
                                (position < ir::size_scalar(first + x_.dim(1 + i)));
      y = select(reads_input, y, like(y, 0));
    }
    y = split_axis(y, rank + 1, channels);
    for (int i = 0; i < rank; ++i) y = move_axis(y, rank + 2 + i, 2 + 2 * i);
    return merge_axes(y, y.rank() - 2, y.rank());
  }

  Value x_;
  ir::Window window_;
  int64_t groups_;
  Shape positions_;
  bool may_be_infinite_;
};

/// Whether a transposed convolution's weights could be infinite or NaN where that would spread.
bool needs_single_taps(const Node& node, const Value& weights, const ir::Window& window) {
  // More convolutions would cost more than the graph break that rules them out.
  constexpr double kMostConvolutions = 64;
  if (is_known_finite(weights)) return false;
  double convolutions = 1;
  for (size_t i = 0; i < window.size.size(); ++i) {
    const int64_t together = window.dilations[i] == 1 ? window.strides[i] : 1;
    convolutions *= std::ceil(static_cast<double>(window.size[i]) / static_cast<double>(together));
  }
  if (weights.is_constant() || convolutions <= kMostConvolutions) return true;
  const Value is_finite = flattened(abs(weights) < kInfinity);
  return node.size(sum(cast(~is_finite, DType::i64), {0})) != 0;
}

Value lower_conv_transpose(const Node& node) {
  const Value &x = node.input(0), &weights = node.input(1);
  const int rank = x.rank() - 2;
  const Shape input = spatial_shape(x);
  require_rank(weights, "the weight", x.rank(), x.rank());
  const ir::Window window = read_window(node, kernel_size(node, weights));

  Shape positions;
  std::vector<Crop> crops;
  for (int i = 0; i < rank; ++i) {
    const Crop& crop = crops.emplace_back(crop_of(node, window, i, input[i]));
    positions.push_back(max(input[i] + (span_of(window, i) - 1) / window.strides[i],
                            ceil_div(crop.start + crop.size, window.strides[i])));
  }
  Value y = TransposedConv(channels_last(x), window, node.count_attr("group", 1), positions,
                           needs_single_taps(node, weights, window))
                .all_phases(weights);
  for (int i = 0; i < rank; ++i) y = merge_axes(y, 1 + i, 3 + i);
  for (int i = 0; i < rank; ++i) y = slice(y, 1 + i, crops[i].start, checked_size(crops[i].size));
  return with_bias(y, node.optional_input(2));
}

Values lower_causal_conv(const Node& node) {
  const Value& x = node.input(0);
  const Value& weights = node.input(1);
  const Value state = node.optional_input(3);
  require_rank(x, "the input", 3, 3);
  require_rank(weights, "the weight", 3, 3);
  ir::Window window = read_window(node, kernel_size(node, weights));
  window.dilations = {node.count_attr("dilation", 1)};
  window.pads = {0};
  const Shape history{x.dim(0), x.dim(1), span_of(window, 0) - 1};
  if (state && state.shape() != history) {
    fail(ErrorKind::invalid_argument, "the state has shape {}, not {}", state.shape(), history);
  }
  const Value samples = ir::concat({state ? state : filled(history, 0, x.dtype()), x}, 2);
  Value y = with_bias(conv(channels_last(samples), channels_last(weights), window,
                           x.dim(1).specialize(), {x.dim(2)}),
                      node.optional_input(2));
  if (node.choice_attr("activation", {"none", "silu", "swish"}) != "none") {
    y = y * map(MapOp::sigmoid, {y});
  }
  return {y, slice(samples, 2, x.dim(2), history[2])};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"CausalConvWithState", lower_causal_conv, 4, "activation dilation"},
    {"Conv", lower_conv, 3, kConvAttributes},
    {"ConvTranspose", lower_conv_transpose, 3,
     "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
});

}  // namespace

std::span<const Operator> convolution_operators() { return kOperators; }

}  // namespace headrace::ops
