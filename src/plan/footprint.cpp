#include "plan/footprint.h"

#include <algorithm>
#include <cstdlib>

namespace headrace::plan {
namespace {

struct Extremes {
  int64_t lowest;
  int64_t highest;
};

/// Of the addresses from `start` along the axes whose stride `counts`.
template <class Counts>
Extremes extremes(const ir::ConcreteLayout& view, int64_t start, const Counts& counts) {
  Extremes found{start, start};
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (!counts(view.strides[axis])) continue;
    const int64_t reach = (view.shape[axis] - 1) * view.strides[axis];
    found.lowest += std::min<int64_t>(reach, 0);
    found.highest += std::max<int64_t>(reach, 0);
  }
  return found;
}

}  // namespace

bool lies_within(const ir::ConcreteLayout& view, int64_t element_count) {
  const auto [lowest, highest] = extremes(view, view.offset, [](int64_t) { return true; });
  return lowest >= 0 && highest < element_count;
}

// Each axis must step over all that the axes of no greater stride can reach.
bool is_injective(const ir::ConcreteLayout& view) {
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] == 1) continue;
    const int64_t stride = std::abs(view.strides[axis]);
    int64_t reach = 0;
    for (size_t other = 0; other < view.shape.size(); ++other) {
      const int64_t other_stride = std::abs(view.strides[other]);
      if (other != axis && other_stride <= stride) reach += (view.shape[other] - 1) * other_stride;
    }
    if (stride <= reach) return false;
  }
  return true;
}

// The position along an axis is `address % period / step`. Strides that are whole periods leave it
// as it is; if the others could wrap around, it may be anywhere.
Box Box::around(const ir::ConcreteLayout& view, std::span<const int64_t> shape) {
  Box box;
  box.ranges_.resize(shape.size());
  int64_t step = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    const int64_t period = step * shape[axis];
    const auto [lowest, highest] =
        extremes(view, view.offset % period, [&](int64_t stride) { return stride % period != 0; });
    const bool wraps = lowest < 0 || highest >= period;
    box.ranges_[axis] = wraps ? Range{0, shape[axis]} : Range{lowest / step, highest / step + 1};
    step = period;
  }
  return box;
}

int64_t Box::volume() const { return volume_shared_with(*this); }

int64_t Box::volume_shared_with(const Box& other) const {
  int64_t volume = 1;
  for (size_t axis = 0; axis < ranges_.size(); ++axis) {
    const Range a = ranges_[axis];
    const Range b = other.ranges_[axis];
    volume *= std::max<int64_t>(std::min(a.end, b.end) - std::max(a.begin, b.begin), 0);
  }
  return volume;
}

}  // namespace headrace::plan
