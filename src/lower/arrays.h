// Cutting, joining and picking from arrays of any type, for opaque steps.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "lower/opaque.h"

namespace headrace::lower {

/// `count` positions of `axis` from `start` on. It is a view if no longer axis comes before that
/// one, and otherwise a copy, for which `array` must lie on the host.
Tensor block_of(const Tensor& array, int axis, int64_t start, int64_t count);
/// A view of one position of the first axis, without that axis.
Tensor row_of(const Tensor& array, int64_t index);

/// The parts, of which there is at least one, joined along `axis`.
Tensor joined(std::span<const Tensor> parts, int axis, StepContext& context);

/// The elements of a host array at row-major `positions`, under `shape`. A negative position gives
/// zero, or the empty string.
Tensor picked(const Tensor& array, std::span<const int64_t> positions, std::vector<int64_t> shape);

/// The one element of a host array, which `what` names.
int64_t only_integer(const Tensor& array, const char* what);

/// Arrays of one type and shape, gathered along a new first axis as they come.
class Stack {
 public:
  /// Room is made for `expected` of them at first.
  explicit Stack(int64_t expected) : expected_(expected) {}

  void push(const Tensor& array, StepContext& context);
  /// At least one must have been pushed.
  Tensor result() const { return block_of(rows_, 0, 0, count_); }

 private:
  int64_t expected_;
  int64_t count_ = 0;
  Tensor rows_;
};

}  // namespace headrace::lower
