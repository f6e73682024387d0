// Resampling, point sampling and region pooling. Most threads take one vector of the result.
// ir/sampling.h describes the taps.
#pragma once

#include "map.cuh"

/// Calls `compute(row, column)` for the thread's vector, if it has one, and writes what that gives.
template <class Problem, class Epilogue, class Compute>
__forceinline__ void write_own_vector(const Problem& problem, const Epilogue& epilogue,
                                      Compute compute) {
  wait_for_previous_kernel();
  Index row = thread_in_grid();
  const Index column = peel(row, problem.columns() / Epilogue::kWidth) * Epilogue::kWidth;
  if (row < problem.rows()) epilogue.write(epilogue.fetch(row, column), compute(row, column));
}

template <class Real>
__forceinline__ Real plus_tap(Real sum, Real weight, Real element) {
  return weight == 0 ? sum : sum + weight * element;
}

/// Along the last axis each column has taps of its own, so a thread shares them among `kRows` rows.
template <class Problem, class Epilogue>
__forceinline__ void resample_columns(Problem problem, Epilogue epilogue) {
  using Real = typename Problem::Real;
  constexpr int kRows = Problem::kRows;
  wait_for_previous_kernel();
  Index first = thread_in_grid();
  const Index column = peel(first, problem.columns());
  if (first >= ceil_div(problem.rows(), kRows)) return;
  first *= kRows;
  const auto row_at = [&](int r) { return min(first + r, problem.rows() - 1); };
  auto sums = each_lane<kRows>([](int) { return Real(-0.0); });
#pragma unroll 2
  for (Index at = column * problem.taps(); at < (column + 1) * problem.taps(); ++at) {
    const Real weight = problem.weights()[at];
    const auto* x = problem.input() + problem.positions()[at];
    sums = each_lane<kRows>([&](int r) {
      return plus_tap(sums[r], weight, Real(widen(x[row_at(r) * problem.length()])));
    });
  }
  const auto fetched = each_lane<kRows>([&](int r) { return epilogue.fetch(row_at(r), column); });
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    if (first + r < problem.rows()) epilogue.write(fetched[r], Vec<Real, 1>{sums[r]});
  }
}

/// Along any other axis.
template <class Problem, class Epilogue>
__forceinline__ void resample(Problem problem, Epilogue epilogue) {
  using Real = typename Problem::Real;
  constexpr int kWidth = Epilogue::kWidth;
  write_own_vector(problem, epilogue, [&](Index row, Index column) {
    Index outer = row * problem.columns() + column;
    const Index within = peel(outer, problem.inner()), output = peel(outer, problem.outputs());
    const auto* x = problem.input() + (outer * problem.length() * problem.inner() + within);
    auto sums = each_lane<kWidth>([](int) { return Real(-0.0); });
#pragma unroll 4
    for (Index tap = 0; tap < problem.taps(); ++tap) {
      const Index at = output * problem.taps() + tap;
      const Real weight = problem.weights()[at];
      const auto elements = load<kWidth>(x + Index(problem.positions()[at]) * problem.inner());
      sums = each_lane<kWidth>([&](int i) { return plus_tap(sums[i], weight, Real(elements[i])); });
    }
    return sums;
  });
}

enum class Padding { zeros, border, mirrors_on_centres, mirrors_on_edges };

/// The pixel that shows at `position`; -1 for a zero.
template <Padding kPadding>
__forceinline__ Index padded_position(Index position, Index size) {
  if (position >= 0 && position < size) return position;
  if (kPadding == Padding::zeros || size == 0) return -1;
  if (kPadding == Padding::border || size == 1) return position < 0 ? 0 : size - 1;
  constexpr bool kOnCentres = kPadding == Padding::mirrors_on_centres;
  const Index period = kOnCentres ? 2 * size - 2 : 2 * size;
  const Index phase = (position % period + period) % period;
  return min(phase, period - phase - (kOnCentres ? 0 : 1));
}

/// The 1, 2 or 4 taps of a nearest, linear or cubic sample along one axis.
template <class Problem, class Real>
struct SampleTaps {
  static constexpr int kTaps = Problem::kTaps;

  Index positions[kTaps];  ///< Negative for a tap that does not count.
  Real weights[kTaps];

  SampleTaps() = default;
  __forceinline__ SampleTaps(Real x, Index size) {
    constexpr Real kFarOutside = 1 << 22, kA = -0.75;
    x = op::minimum(op::maximum(x, -kFarOutside), size + kFarOutside);
    const Real below = kTaps == 1 ? op::round(x) : op::floor(x), part = x - below;
#pragma unroll
    for (int i = 0; i < kTaps; ++i) {
      const int shift = kTaps == 4 ? i - 1 : i;
      const Real d = op::abs(part - shift);
      if constexpr (kTaps == 1) weights[i] = 1;
      if constexpr (kTaps == 2) weights[i] = i == 0 ? 1 - part : part;
      if constexpr (kTaps == 4)
        weights[i] =
            d < 1 ? (d * (kA + 2) - (kA + 3)) * d * d + 1 : (d - 1) * (d - 2) * (d - 2) * kA;
      positions[i] = padded_position<Problem::kPadding>((x == x ? Index(below) : 0) + shift, size);
      if (Problem::kSkipsZeroWeights && weights[i] == 0) positions[i] = -1;
    }
  }
};

/// Calls `visit(offset, weight)` for each combination of taps along the axes from `kAxis` on.
template <int kAxis, class Problem, class Taps, class Real, class Visit>
__forceinline__ void each_tap(const Problem& problem, const Taps& axes, Index offset, Real weight,
                              Visit visit) {
  if constexpr (kAxis == Problem::kAxes) {
    visit(offset, weight);
  } else {
#pragma unroll
    for (int i = 0; i < Problem::kTaps; ++i) {
      const Index position = axes[kAxis].positions[i];
      if (position < 0) continue;
      each_tap<kAxis + 1>(problem, axes, offset + position * problem.strides()[kAxis],
                          weight * axes[kAxis].weights[i], visit);
    }
  }
}

template <class Problem, class Epilogue>
__forceinline__ void sample(Problem problem, Epilogue epilogue) {
  using Real = Wide<typename Problem::T>;
  constexpr int kWidth = Epilogue::kWidth, kAxes = Problem::kAxes;
  write_own_vector(problem, epilogue, [&](Index point, Index channel) {
    auto sums = each_lane<kWidth>([](int) { return Real(0); });
    Index image = point;
    peel(image, problem.group_points());
    if constexpr (Problem::kPicksImages) image = problem.images()[image];
    if (image >= problem.image_count()) return sums;
    const auto axes = each_lane<kAxes>([&](int axis) {
      return SampleTaps<Problem, Real>(problem.points()[point * kAxes + axis],
                                       problem.sizes()[axis]);
    });
    const Index start = image * problem.image_stride() + channel * problem.channel_stride();
    each_tap<0>(problem, axes, start, Real(1), [&](Index offset, Real weight) {
      const auto x = Problem::kLoadsVectors
                         ? load<kWidth>(problem.input() + offset)
                         : load_strided<kWidth>(problem.input() + offset, problem.channel_stride());
      sums = each_lane<kWidth>([&](int i) { return sums[i] + weight * x[i]; });
    });
    return sums;
  });
}

enum class Method { mean, largest_corner, largest_pixel };

/// One bin of a region along one axis.
template <Method kMethod, class Real>
struct BinAxis {
  Real start, bin_size, count, bin, first = 0, visited = 0;
  Index size;

  __forceinline__ BinAxis(const Real* axis, Index which, Index size)
      : start(axis[0]), bin_size(axis[1]), count(axis[2]), bin(which), size(size) {
    if constexpr (kMethod == Method::largest_pixel) {
      first = op::maximum(start + op::floor(bin * bin_size), Real(0));
      visited = op::minimum(start + op::ceil((bin + 1) * bin_size), Real(size)) - first;
    } else if (count >= 1 && size > 0) {
      // A region may be far larger than the image, so only the samples near that are visited.
      const Real step = bin_size / count;
      visited = step - step == 0 ? count : 0;
      if (step > 0) {
        first = op::maximum(op::floor((-1 - start - bin * bin_size) / step) - 1, Real(0));
        visited = op::minimum(count - first, (size + 1) / step + 4);
      }
    }
  }

  /// Calls `visit(position, weight)`. Returns whether a zero counts towards a maximum.
  template <class Visit>
  __forceinline__ bool each_tap(Visit visit) const {
    bool has_zeros = !(visited > 0) || (kMethod != Method::largest_pixel && visited < count);
    for (Index i = 0; i < visited; ++i) {
      if constexpr (kMethod == Method::largest_pixel) {
        visit(min(Index(first) + i, size - 1), Real(1));
      } else {
        const Real x = start + (bin + (first + i + Real(0.5)) / count) * bin_size;
        const bool is_inside = x >= -1 && x <= size;
        const Real at = is_inside ? min(max(x, Real(0)), Real(size - 1)) : 0;
        const Index below = min(Index(at), size - 1);
        const Real part = at - below;
        if (is_inside) visit(below, 1 - part);
        if (part > 0) visit(min(below + 1, size - 1), part);
        has_zeros = has_zeros || part == 0;
      }
    }
    return has_zeros;
  }
};

template <class Problem, class Epilogue>
__forceinline__ void region_pool(Problem problem, Epilogue epilogue) {
  using Real = Wide<typename Problem::T>;
  constexpr int kWidth = Epilogue::kWidth, kAxisNumbers = 3;
  constexpr bool kAverages = Problem::kMethod == Method::mean;
  write_own_vector(problem, epilogue, [&](Index region, Index channel) {
    const Index bin_x = peel(region, problem.bins_x()), bin_y = peel(region, problem.bins_y());
    const Index image = problem.images()[region];
    const Real* axes = problem.regions() + region * 2 * kAxisNumbers;
    const Index height = image < problem.image_count() ? problem.height() : 0;
    const BinAxis<Problem::kMethod, Real> rows(axes, bin_y, height);
    const BinAxis<Problem::kMethod, Real> columns(axes + kAxisNumbers, bin_x, problem.width());
    auto totals = each_lane<kWidth>([](int) { return kAverages ? Real(0) : Real(-infinity()); });
    bool columns_have_zeros = false;
    const bool rows_have_zeros = rows.each_tap([&](Index y, Real row_weight) {
      columns_have_zeros = columns.each_tap([&](Index x, Real column_weight) {
        const Index pixel = (image * height + y) * problem.width() + x;
        const auto elements = load<kWidth>(problem.input() + (pixel * problem.columns() + channel));
        const Real weight = row_weight * column_weight;
        totals = each_lane<kWidth>([&](int i) {
          return kAverages ? totals[i] + weight * elements[i]
                           : op::maximum(totals[i], weight * elements[i]);
        });
      });
    });
    const Real samples = fmax(rows.count, Real(1)) * fmax(columns.count, Real(1));
    return each_lane<kWidth>([&](int i) {
      if constexpr (kAverages) return totals[i] / samples;
      return rows_have_zeros || columns_have_zeros ? op::maximum(totals[i], Real(0)) : totals[i];
    });
  });
}
