// Transforms of any length, from the short and smooth ones that are a primitive.
#include "ir/fourier.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "base/fail.h"
#include "ir/build.h"
#include "ir/simplify.h"

namespace headrace::ir {
namespace {

/// Lengths that vary up to this share one Program.
constexpr int64_t kShort = 32;

bool is_smooth(int64_t length) {
  for (int64_t factor = 2; factor <= Fourier::kLargestFactor; ++factor) {
    while (length % factor == 0) length /= factor;
  }
  return length == 1;
}

Value with_length(const Value& x, const Dim& length) {
  const int axis = x.rank() - 1;
  const Dim kept = min(x.dim(axis), length);
  Shape missing = x.shape();
  missing.back() = length - kept;
  return concat({slice(x, axis, 0, kept), broadcast_to(scalar(0, x.dtype()), missing)}, axis);
}

/// `exp(2 pi i steps / period)`, with its two parts along a new first axis.
Value turns(const Value& steps, const Dim& period, bool is_clockwise, DType dtype) {
  const Value whole = size_scalar(period);
  const Value angle = cast(map(MapOp::remainder, {unsqueeze(steps, 0), whole}), DType::f64) *
                      ((is_clockwise ? -2 : 2) * std::numbers::pi) / cast(whole, DType::f64);
  return concat({cast(map(MapOp::cos, {angle}), dtype), cast(map(MapOp::sin, {angle}), dtype)}, 0);
}

/// The complex product. The parts lie along the first axis, and `x` may have only a real one.
Value times(const Value& x, const Value& factor) {
  if (x.dim(0).is(1)) return x * factor;
  const Value real = slice(factor, 0, 0, 1), imaginary = slice(factor, 0, 1, 1);
  return x * real + slice(x, 0, 1, 2, -1) * concat({-imaginary, imaginary}, 0);
}

// Cooley and Tukey: with the samples as a matrix, transform the columns, turn, and then the rows.
Value smooth_fourier(const Value& x, int64_t length, const Dim& bins, bool inverse) {
  const Dim &parts = x.dim(0), &rows = x.dim(1);
  if (length <= Fourier::kLongest)
    return apply(Fourier{inverse}, {reshape(x, {parts, rows, length})}, x.dtype(), {2, rows, bins});
  int64_t height = std::min(Fourier::kLongest, static_cast<int64_t>(std::sqrt(length)));
  while (length % height != 0) --height;
  const int64_t width = length / height;
  const auto transformed = [&](const Value& matrices, int64_t count, int64_t size) {
    const Value lines =
        reshape(permute(matrices, {0, 1, 3, 2}), {matrices.dim(0), rows * count, size});
    return reshape(smooth_fourier(lines, size, size, inverse), {2, rows, count, size});
  };
  const Value columns = transformed(reshape(x, {parts, rows, height, width}), width, height);
  const Value steps = reshape(iota(width), {1, width, 1}) * iota(height);
  const Value y =
      transformed(times(columns, turns(steps, length, !inverse, x.dtype())), height, width);
  return slice(reshape(permute(y, {0, 1, 3, 2}), {2, rows, length}), 2, 0, bins);
}

// Bluestein: jk = (j^2 + k^2 - (k - j)^2) / 2 makes the transform a convolution with a chirp.
Value chirp_fourier(const Value& x, const Dim& length, const Dim& bins, bool inverse) {
  int64_t padded = length.is_constant() ? 1 : 2 * kShort;
  while (padded < 2 * length) padded *= 2;
  const auto chirp = [&](const Value& n, bool is_clockwise) {
    return turns(unsqueeze(n * n, 0), 2 * length, is_clockwise, x.dtype());
  };
  const Value n = iota(padded);
  const Value filter = chirp(map(MapOp::minimum, {n, integer_scalar(padded) - n}), inverse);
  const Value response =
      smooth_fourier(filter, padded, padded, false) / static_cast<double>(padded);
  const Value signal = with_length(times(x, chirp(iota(length), !inverse)), padded);
  const Value spectrum = times(smooth_fourier(signal, padded, padded, false), response);
  const Value convolved = slice(smooth_fourier(spectrum, padded, padded, true), 2, 0, bins);
  return times(convolved, chirp(iota(bins), !inverse));
}

}  // namespace

std::vector<int> fourier_radices(int64_t length) {
  std::vector<int> radices;
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (int factor = 2; length > 1; ++factor) {
    for (; length % factor == 0; length /= factor) radices.push_back(factor);
  }
  return radices;
}

Value fourier(const Value& x, const Dim& length, const Dim& bins, bool inverse) {
  // The chirp's squares must not overflow.
  if (constexpr int64_t kLongest = int64_t{1} << 28; length > kLongest) {
    fail(ErrorKind::invalid_argument, "a transform of length {} is not supported, only up to {}",
         length, kLongest);
  }
  const Value samples = with_length(x, length);
  if (length.is_constant() && is_smooth(length.sample()))
    return smooth_fourier(samples, length.sample(), bins, inverse);
  if (length <= kShort || !std::has_single_bit(static_cast<uint64_t>(length.sample())))
    return chirp_fourier(samples, length, bins, inverse);
  return smooth_fourier(samples, length.specialize(), bins, inverse);
}

}  // namespace headrace::ir
