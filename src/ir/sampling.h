// Which pixels `Sample` and `RegionPool` read, and how much each counts. `Real` is float or double.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "ir/primitive.h"

namespace headrace::ir {

template <class Real>
struct AxisTap {
  int64_t position;
  Real weight;
};

/// Keys's kernel, with the coefficient that PyTorch and ONNX use.
template <class Real>
Real cubic_weight(Real distance) {
  constexpr Real kA = -0.75;
  const Real d = std::abs(distance);
  return d < 1 ? (d * (kA + 2) - (kA + 3)) * d * d + 1 : (d - 1) * (d - 2) * (d - 2) * kA;
}

/// The pixel that shows at `position`, which is outside an axis of `size`; -1 for a zero.
inline int64_t padded_position(Sample::Padding padding, int64_t position, int64_t size) {
  if (padding == Sample::Padding::zeros || size == 0) return -1;
  if (padding == Sample::Padding::border || size == 1)
    return std::clamp<int64_t>(position, 0, size - 1);
  const bool on_centres = padding == Sample::Padding::mirrors_on_centres;
  const int64_t period = on_centres ? 2 * size - 2 : 2 * size;
  const int64_t phase = (position % period + period) % period;
  return std::min(phase, period - phase - (on_centres ? 0 : 1));
}

/// The taps of a sample at `x` along an axis of `size`.
template <class Real>
class SampleTaps {
 public:
  SampleTaps(const Sample& sample, Real x, int64_t size) {
    // Further out, adjacent taps would round to one position, and each get all the weight.
    constexpr Real kFarOutside = 1 << 22;
    x = std::clamp(x, -kFarOutside, static_cast<Real>(size) + kFarOutside);
    const bool is_number = !std::isnan(x);
    const auto add = [&](int64_t position, Real weight) {
      if (position < 0 || position >= size)
        position = padded_position(sample.padding, position, size);
      if (position >= 0 && (weight != 0 || !sample.skips_zero_weights))
        taps_[count_++] = {position, weight};
    };
    int64_t below = is_number ? static_cast<int64_t>(x) : 0;
    if (static_cast<Real>(below) > x) --below;
    const Real part = x - static_cast<Real>(below);
    if (sample.filter == Sample::Filter::nearest) {
      add(below + (part > Real{0.5} || (part == Real{0.5} && below % 2 != 0) ? 1 : 0), 1);
    } else if (sample.filter == Sample::Filter::linear) {
      add(below, 1 - part);
      add(below + 1, part);
    } else {
      for (int i = -1; i <= 2; ++i) add(below + i, cubic_weight(part - static_cast<Real>(i)));
    }
  }

  const AxisTap<Real>* begin() const { return taps_.data(); }
  const AxisTap<Real>* end() const { return taps_.data() + count_; }

 private:
  std::array<AxisTap<Real>, 4> taps_;  // NOLINT(*-member-init)
  int count_ = 0;
};

/// Calls `visit(offset, weight)` for each pixel that a sample at `point` reads, of an image with
/// these spatial `sizes` and `strides`.
template <class Real, class Visit>
void for_each_sample_tap(const Sample& sample, const Real* point, std::span<const int64_t> sizes,
                         const int64_t* strides, const Visit& visit) {
  const size_t last = sizes.size() - 1;
  const SampleTaps columns(sample, point[last], sizes[last]);
  const auto visit_row = [&](int64_t offset, Real weight) {
    for (const auto& x : columns) visit(offset + x.position * strides[last], weight * x.weight);
  };
  if (last == 0) return visit_row(0, 1);
  const SampleTaps rows(sample, point[last - 1], sizes[last - 1]);
  const auto visit_plane = [&](int64_t offset, Real weight) {
    for (const auto& y : rows)
      visit_row(offset + y.position * strides[last - 1], weight * y.weight);
  };
  if (last == 1) return visit_plane(0, 1);
  for (const auto& z : SampleTaps(sample, point[0], sizes[0]))
    visit_plane(z.position * strides[0], z.weight);
}

/// The taps of one bin of a region, along one axis. A pixel's weight is the product of two.
template <class Real>
struct BinTaps {
  std::vector<AxisTap<Real>> taps;
  bool has_zeros = false;  ///< Some corner of a sample is outside the image, or has no weight.

  /// `axis` is the region's start, the size of a bin, and the number of samples in it.
  void find(RegionPool::Method method, const Real* axis, int64_t bin, int64_t size) {
    taps.clear();
    has_zeros = false;
    if (method == RegionPool::Method::largest_pixel) {
      add_pixels(axis[0], axis[1], static_cast<Real>(bin), size);
    } else if (axis[2] >= 1 && size > 0) {
      add_samples(method == RegionPool::Method::mean, axis, static_cast<Real>(bin), size);
    }
  }

 private:
  void add_pixels(Real start, Real bin_size, Real bin, int64_t size) {
    const Real first = std::max<Real>(start + std::floor(bin * bin_size), 0);
    const Real end = std::min(start + std::ceil((bin + 1) * bin_size), static_cast<Real>(size));
    if (!(first < end)) return;
    for (auto at = static_cast<int64_t>(first); at < std::min(static_cast<int64_t>(end), size);
         ++at)
      taps.push_back({at, 1});
  }

  void add_samples(bool averages, const Real* axis, Real bin, int64_t size) {
    const Real start = axis[0], bin_size = axis[1], count = axis[2];
    const auto extent = static_cast<Real>(size);
    // A region may be far larger than the image, so only the samples near that are visited.
    const Real step = bin_size / count;
    Real first = 0, visited = std::isfinite(step) ? count : 0;
    if (step > 0) {
      first = std::max<Real>(std::floor((-1 - start - bin * bin_size) / step) - 1, 0);
      visited = std::min(count - first, (extent + 1) / step + 4);
    }
    has_zeros = !(visited >= count);
    const auto add = [&](int64_t position, Real weight) {
      if (!averages) return taps.push_back({position, weight});
      for (size_t back = 1; back <= std::min<size_t>(taps.size(), 2); ++back) {
        AxisTap<Real>& earlier = taps[taps.size() - back];
        if (earlier.position != position) continue;
        earlier.weight += weight / count;
        return;
      }
      taps.push_back({position, weight / count});
    };
    for (int64_t i = 0; static_cast<Real>(i) < visited; ++i) {
      const Real x = start + (bin + (first + static_cast<Real>(i) + Real{0.5}) / count) * bin_size;
      if (!(x >= -1 && x <= extent)) {
        has_zeros = true;
        continue;
      }
      const Real at = std::clamp<Real>(x, 0, extent - 1);
      const int64_t below = std::min(static_cast<int64_t>(at), size - 1);
      const Real part = at - static_cast<Real>(below);
      add(below, 1 - part);
      if (part > 0) add(std::min(below + 1, size - 1), part);
      has_zeros = has_zeros || part == 0;
    }
  }
};

/// What a maximum over a bin starts from.
template <class Real>
Real floor_of_bin(const BinTaps<Real>& rows, const BinTaps<Real>& columns) {
  const bool counts_zero =
      rows.has_zeros || columns.has_zeros || rows.taps.empty() || columns.taps.empty();
  return counts_zero ? 0 : -std::numeric_limits<Real>::infinity();
}

}  // namespace headrace::ir
