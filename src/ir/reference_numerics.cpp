#include "ir/reference_numerics.h"

#include <complex>
#include <numbers>

#include "base/elements.h"
#include "base/memory.h"
#include "base/strided.h"
#include "ir/elimination.h"
#include "ir/sampling.h"
#include "ir/scalar_ops.h"

namespace headrace::ir {
namespace {

using Complex = std::complex<double>;

void add_multiple(double factor, const double* x, double* y, int64_t count) {
  for (int64_t i = 0; i < count; ++i) y[i] += factor * x[i];
}

/// Of every `step`-th of `x`, by decimation in time. `roots` are those of the whole length.
void transform(const Complex* x, size_t step, std::span<const Complex> roots,
               std::span<Complex> y) {
  if (y.size() == 1) {
    y[0] = x[0];
    return;
  }
  size_t radix = 2;
  while (y.size() % radix != 0) ++radix;
  const size_t length = y.size() / radix;
  for (size_t j = 0; j < radix; ++j)
    transform(x + j * step, step * radix, roots, y.subspan(j * length, length));
  std::array<Complex, Fourier::kLargestFactor> terms{};
  for (size_t first = 0; first < length; ++first) {
    for (size_t j = 0; j < radix; ++j) terms.at(j) = y[j * length + first];
    for (size_t k = first; k < y.size(); k += length) {
      y[k] = terms[0] * roots[0];
      for (size_t j = 1; j < radix; ++j) y[k] += terms[j] * roots[j * k * step % roots.size()];
    }
  }
}

// Which pixels a bin covers depends on how its edges round, so those keep their type.
template <class Real>
void pool_regions(const RegionPool& pool, std::span<const Tensor> inputs, const Tensor& result) {
  const std::vector<double> x = to_reals(inputs[0]);
  const std::vector<int64_t>&image = inputs[0].shape(), &shape = result.shape();
  const int64_t channels = shape[3];
  const bool averages = pool.method == RegionPool::Method::mean;
  BinTaps<Real> rows, columns;
  for (int64_t bin = 0; bin < shape[0] * shape[1] * shape[2]; ++bin) {
    const int64_t region = bin / (shape[1] * shape[2]);
    const Real* axes = &inputs[1].elements<Real>()[region * 2 * RegionPool::kAxisNumbers];
    const int64_t which = inputs[2].elements<int64_t>()[region];
    rows.find(pool.method, axes, bin / shape[2] % shape[1], image[1]);
    columns.find(pool.method, axes + RegionPool::kAxisNumbers, bin % shape[2], image[2]);
    const std::span y = result.elements<double>().subspan(bin * channels, channels);
    std::ranges::fill(y, averages ? 0 : floor_of_bin(rows, columns));
    for (const auto& row : rows.taps) {
      for (const auto& column : columns.taps) {
        const int64_t pixel = (which * image[1] + row.position) * image[2] + column.position;
        for (int64_t c = 0; c < channels; ++c) {
          const double term = x[pixel * channels + c] * row.weight * column.weight;
          y[c] = map_scalar(averages ? MapOp::add : MapOp::maximum, y[c], term);
        }
      }
    }
  }
}

}  // namespace

void run_numerics(const Resample& resample, std::span<const Tensor> inputs, const Tensor& result) {
  const std::vector<double> x = to_reals(inputs[0]), weights = to_reals(inputs[2]);
  const std::span positions = inputs[1].elements<const int64_t>();
  const int64_t length = inputs[0].shape()[resample.axis];
  const int64_t outputs = inputs[1].shape()[0], taps = inputs[1].shape()[1];
  const int64_t inner = count_elements(std::span(result.shape()).subspan(resample.axis + 1));
  const std::span y = result.elements<double>();
  std::ranges::fill(y, -0.0);
  for (int64_t line = 0; line * inner < std::ssize(y); ++line) {
    for (int64_t tap = line % outputs * taps; tap < (line % outputs + 1) * taps; ++tap) {
      if (weights[tap] == 0) continue;
      add_multiple(weights[tap], &x[(line / outputs * length + positions[tap]) * inner],
                   &y[line * inner], inner);
    }
  }
}

void run_numerics(const Sample& sample, std::span<const Tensor> inputs, const Tensor& result) {
  const std::vector<double> x = to_reals(inputs[0]), points = to_reals(inputs[1]);
  const std::vector<int64_t> strides = dense_strides(inputs[0].shape());
  const auto sizes = std::span(inputs[0].shape()).subspan(1, strides.size() - 2);
  const int64_t count = result.shape()[1], channels = result.shape()[2];
  const std::span y = result.elements<double>();
  std::ranges::fill(y, 0);
  for (int64_t point = 0; point * channels < std::ssize(y); ++point) {
    const int64_t group = point / count;
    const int64_t image = inputs.size() > 2 ? inputs[2].elements<int64_t>()[group] : group;
    for_each_sample_tap(sample, &points[point * sizes.size()], sizes, &strides[1],
                        [&](int64_t offset, double weight) {
                          add_multiple(weight, &x[image * strides[0] + offset],
                                       &y[point * channels], channels);
                        });
  }
}

void run_numerics(const RegionPool& pool, std::span<const Tensor> inputs, const Tensor& result) {
  if (inputs[1].dtype() == DType::f64) return pool_regions<double>(pool, inputs, result);
  pool_regions<float>(pool, inputs, result);
}

void run_numerics(const Fourier& fourier, std::span<const Tensor> inputs, const Tensor& result) {
  const std::vector<double> x = to_reals(inputs[0]);
  const bool is_complex = inputs[0].shape()[0] == 2;
  const int64_t rows = result.shape()[1], bins = result.shape()[2], length = inputs[0].shape()[2];
  const double step = (fourier.inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(length);
  std::vector<Complex> roots(length), signal(length), spectrum(length);
  for (int64_t i = 0; i < length; ++i) roots[i] = std::polar(1.0, step * static_cast<double>(i));
  const std::span y = result.elements<double>();
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < length; ++i)
      signal[i] = {x[row * length + i], is_complex ? x[(rows + row) * length + i] : 0};
    transform(signal.data(), 1, roots, spectrum);
    for (int64_t i = 0; i < bins; ++i) {
      y[row * bins + i] = spectrum[i].real();
      y[(rows + row) * bins + i] = spectrum[i].imag();
    }
  }
}

void run_numerics(const Distances& /*distances*/, std::span<const Tensor> inputs,
                  const Tensor& result) {
  const std::vector<double> a = to_reals(inputs[0]), b = to_reals(inputs[1]);
  const int64_t k_size = inputs[0].shape()[1], columns = result.shape()[1];
  const std::span y = result.elements<double>();
  for (int64_t i = 0; i < std::ssize(y); ++i) {
    y[i] = 0;
    for (int64_t k = 0; k < k_size; ++k) {
      const double difference = a[i / columns * k_size + k] - b[k * columns + i % columns];
      y[i] += difference * difference;
    }
  }
}

void run_numerics(const Eliminate& eliminate, std::span<const Tensor> inputs,
                  const Tensor& result) {
  std::vector<double> matrices = to_reals(inputs[0]);
  const int64_t n = inputs[0].shape().back();
  const auto subtract = [](double factor, const double* x, double* y, int64_t count) {
    add_multiple(-factor, x, y, count);
  };
  std::vector<int64_t> pivots(n);
  const std::span y = result.elements<double>();
  for (int64_t i = 0; i < result.shape()[0]; ++i) {
    double* matrix = matrices.data() + i * n * n;
    if (eliminate.inverts) {
      invert_in_place(matrix, n, pivots.data(), subtract, [] {});
    } else {
      y[i] = determinant_in_place(matrix, n, subtract, [] {});
    }
  }
  if (eliminate.inverts) std::ranges::copy(matrices, y.begin());
}

}  // namespace headrace::ir
