// Windows and Fourier transforms.
#include <array>
#include <numbers>

#include "ir/fourier.h"
#include "ops/families.h"

namespace headrace::ops {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

/// `a0 - a1 cos(t) + a2 cos(2 t)`.
Value cosine_window(const Node& node, double a0, double a1, double a2) {
  const Dim size = checked_size(node.size(node.input(0)));
  const Value n = cast(ir::iota(size), DType::f64);
  const Value angle = n * kTurn / size_like(n, node.flag_attr("periodic", true) ? size : size - 1);
  const Value window = a0 - map(MapOp::cos, {angle}) * a1 + map(MapOp::cos, {angle * 2}) * a2;
  return cast(window, node.type_attr("output_datatype", DType::f32));
}

Value lower_hann_window(const Node& node) { return cosine_window(node, 0.5, 0.5, 0); }
Value lower_blackman_window(const Node& node) { return cosine_window(node, 0.42, 0.5, 0.08); }

Value lower_hamming_window(const Node& node) {
  if (node.opset() < 29) return cosine_window(node, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(node, node.float_attr("alpha", 0.54), node.float_attr("beta", 0.46), 0);
}

struct FourierTransform {
  Dim length;
  Dim outputs;
  bool inverse = false;
};

/// Transforms `[..., samples, 1 or 2]` to `[..., outputs, 2]`. Samples past the length are dropped.
Value fourier(const Value& signal, const FourierTransform& transform) {
  if (transform.length < 1 || (signal.dim(-1) != 1 && signal.dim(-1) != 2)) {
    fail(ErrorKind::invalid_argument, "cannot transform shape {} at length {}", signal.shape(),
         transform.length);
  }
  const int axis = signal.rank() - 2;
  const Value parts = move_axis(merge_axes(as_reals(signal), 0, axis), 2, 0);
  const Value x = reshape(parts, {parts.dim(0).specialize(), parts.dim(1), parts.dim(2)});
  Value y = ir::fourier(x, transform.length, transform.outputs, transform.inverse);
  if (transform.inverse) y = y / size_like(y, transform.length);
  const Shape batch(signal.shape().begin(), signal.shape().begin() + axis);
  return split_axis(move_axis(cast(y, signal.dtype()), 0, 2), 0, batch);
}

// The half of a real signal's spectrum that is left out mirrors the rest, which so counts twice.
// The bins that are their own mirrors count once, and only by their real parts.
Value real_signal(const Value& spectrum, const Dim& length) {
  const Value twice = iota_along(0, 2, spectrum.dim(-2)) * 2;
  const Value end = ir::size_scalar(length);
  const Value is_real_part = iota_along(1, 2, spectrum.dim(-1)) < 1;
  const Value counted = select((twice > 0) & (twice < end), spectrum * 2,
                               select((twice <= end) & is_real_part, spectrum, like(spectrum, 0)));
  return slice(fourier(counted, {length, length, true}), spectrum.rank() - 1, 0, 1);
}

Value lower_dft(const Node& node) {
  const Value& input = node.input(0);
  const Value given_length = node.optional_input(1);
  require_rank(input, "the input", 2);
  const Value given_axis = node.optional_input(2);
  const int last = input.rank() - 2;
  const int axis = given_axis ? node.axes(as_scalar(given_axis), input.rank()).front()
                              : node.axis_attr("axis", input.rank(), node.opset() < 20 ? 1 : -2);
  if (axis > last) fail(ErrorKind::invalid_argument, "the last axis cannot be transformed");
  const Value x = move_axis(input, axis, last);
  const bool inverse = node.flag_attr("inverse"), onesided = node.flag_attr("onesided");
  const Dim natural = inverse && onesided ? 2 * (x.dim(last) - 1) : x.dim(last);
  const Dim length = given_length ? node.size(given_length) : natural;
  const Value y = inverse && onesided
                      ? real_signal(x, length)
                      : fourier(x, {length, onesided ? floor_div(length, 2) + 1 : length, inverse});
  return move_axis(y, last, axis);
}

Value lower_stft(const Node& node) {
  const Value signal = with_rank(node.input(0), 3);
  const Value window = node.optional_input(2), given_length = node.optional_input(3);
  require_rank(signal, "the signal", 3, 3);
  const Dim step = node.size(node.input(1));
  const Dim natural = window ? window.dim(0) : signal.dim(1);
  const Dim length = given_length ? node.size(given_length) : natural;
  if (step < 1 || length < 1 || length > signal.dim(1)) {
    fail(ErrorKind::invalid_argument, "frames of {}, {} apart, do not fit a signal of shape {}",
         length, step, signal.shape());
  }
  const Value starts = iota_along(0, 2, floor_div(signal.dim(1) - length, step) + 1);
  Value frames = take(signal, starts * ir::size_scalar(step) + ir::iota(length), 1);
  if (window) frames = frames * broadcast_to(with_rank(window, 2), frames.shape());
  return fourier(frames,
                 {length, node.flag_attr("onesided", true) ? floor_div(length, 2) + 1 : length});
}

// Triangles that rise from one corner to the next and fall to the one after, with corners that are
// evenly spaced in mel and then rounded down to whole bins.
Value lower_mel_weights(const Node& node) {
  const Dim count = checked_size(node.size(node.input(0)));
  const Dim length = checked_size(node.size(node.input(1)));
  const auto real = [&](size_t index) { return cast(as_scalar(node.input(index)), DType::f64); };
  const auto mel = [](const Value& hertz) { return map(MapOp::log1p, {hertz / 700}); };
  const Value lowest = mel(real(3));
  const Value step = (mel(real(4)) - lowest) / size_like(lowest, count + 2);
  const auto corner = [&](int offset) {
    const Value hertz =
        map(MapOp::expm1, {cast(ir::iota(count) + offset, DType::f64) * step + lowest}) * 700;
    return floor(size_like(hertz, length + 1) * hertz / real(2));
  };
  const Value left = corner(0);
  const Value peak = corner(1);
  const Value right = corner(2);
  const Value bin = cast(iota_along(0, 2, floor_div(length, 2) + 1), DType::f64);
  const Value slope =
      select(bin < peak, (bin - left) / (peak - left), (right - bin) / (right - peak));
  const Value weights = select(equal(bin, peak), like(bin, 1), maximum(slope, like(bin, 0)));
  return cast(weights, node.type_attr("output_datatype", DType::f32));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"BlackmanWindow", lower_blackman_window, 1, "output_datatype periodic"},
    {"DFT", lower_dft, 3, "axis inverse onesided"},
    {"HammingWindow", lower_hamming_window, 1, "alpha beta output_datatype periodic"},
    {"HannWindow", lower_hann_window, 1, "output_datatype periodic"},
    {"MelWeightMatrix", lower_mel_weights, 5, "output_datatype"},
    {"STFT", lower_stft, 4, "onesided"},
});

}  // namespace

std::span<const Operator> signal_operators() { return kOperators; }

}  // namespace headrace::ops
