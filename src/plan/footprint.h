// Which elements of a buffer a strided view touches, for the Plan's checker.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/layout.h"

namespace headrace::plan {

bool lies_within(const ir::ConcreteLayout& view, int64_t element_count);

/// False unless it can prove that no two positions share an element.
bool is_injective(const ir::ConcreteLayout& view);

/// A range of positions along each axis of a dense buffer.
class Box {
 public:
  struct Range {
    int64_t begin;
    int64_t end;
  };

  /// One that holds all of a view which is not empty, and lies within a buffer of `shape`. It is
  /// the smallest such box for slices, however they are then permuted or reshaped.
  static Box around(const ir::ConcreteLayout& view, std::span<const int64_t> shape);

  int64_t volume() const;
  int64_t volume_shared_with(const Box& other) const;
  Range along(size_t axis) const { return ranges_[axis]; }

 private:
  std::vector<Range> ranges_;
};

}  // namespace headrace::plan
