#include "base/strided.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"

namespace headrace {
namespace {

struct Axis {
  int64_t size = 1;
  int64_t source = 0;
  int64_t target = 0;
};

// Square tiles keep both sides of a transpose in cache.
template <class T>
void copy_plane(Axis rows, Axis columns, const T* source, T* target) {
  constexpr int64_t kTile = 32;
  if (columns.source == 1 && columns.target == 1) {
    for (int64_t r = 0; r < rows.size; ++r) {
      std::memcpy(target + r * rows.target, source + r * rows.source, columns.size * sizeof(T));
    }
    return;
  }
  for (int64_t r0 = 0; r0 < rows.size; r0 += kTile) {
    for (int64_t c0 = 0; c0 < columns.size; c0 += kTile) {
      for (int64_t r = r0; r < std::min(r0 + kTile, rows.size); ++r) {
        for (int64_t c = c0; c < std::min(c0 + kTile, columns.size); ++c) {
          target[r * rows.target + c * columns.target] =
              source[r * rows.source + c * columns.source];
        }
      }
    }
  }
}

template <class T>
void copy_axes(std::span<const Axis> axes, const void* source, void* target) {
  const auto* from = static_cast<const T*>(source);
  auto* to = static_cast<T*>(target);
  if (axes.size() == 2) {
    copy_plane(axes[0], axes[1], from, to);
    return;
  }
  for (int64_t i = 0; i < axes[0].size; ++i) {
    copy_axes<T>(axes.subspan(1), from + i * axes[0].source, to + i * axes[0].target);
  }
}

}  // namespace

void copy_strided(std::span<const int64_t> shape, size_t element_size, const void* source,
                  std::span<const int64_t> source_strides, void* target,
                  std::span<const int64_t> target_strides) {
  std::vector<Axis> axes;
  for (size_t i = 0; i < shape.size(); ++i) {
    const Axis axis{shape[i], source_strides[i], target_strides[i]};
    if (axis.size == 0) return;
    if (axis.size == 1) continue;
    if (!axes.empty() && axes.back().source == axis.source * axis.size &&
        axes.back().target == axis.target * axis.size) {
      axes.back() = {axes.back().size * axis.size, axis.source, axis.target};
    } else {
      axes.push_back(axis);
    }
  }
  while (axes.size() < 2) axes.insert(axes.begin(), Axis{});
  switch (element_size) {
    case 1: copy_axes<uint8_t>(axes, source, target); break;
    case 2: copy_axes<uint16_t>(axes, source, target); break;
    case 4: copy_axes<uint32_t>(axes, source, target); break;
    case 8: copy_axes<uint64_t>(axes, source, target); break;
    default: broken_invariant("elements of 1, 2, 4 or 8 bytes");
  }
}

}  // namespace headrace
