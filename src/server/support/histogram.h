#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace headrace::server {

struct Histogram {
  Histogram() = default;
  explicit Histogram(std::vector<double> ascending)
      : bounds(std::move(ascending)), counts(bounds.size() + 1) {}

  void observe(double value) {
    ++counts[std::ranges::lower_bound(bounds, value) - bounds.begin()];
    sum += value;
  }

  std::vector<double> bounds;
  std::vector<uint64_t> counts = {0};  ///< Of the values up to each bound, then of the rest.
  double sum = 0;
};

inline bool are_bucket_bounds(const std::vector<double>& bounds) {
  return std::ranges::adjacent_find(bounds, [](double a, double b) { return !(a < b); }) ==
         bounds.end();
}

}  // namespace headrace::server
