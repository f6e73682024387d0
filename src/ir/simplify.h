// The rules that keep every value in canonical form as it is made.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/value.h"

namespace headrace::ir {

/// Constants up to this size are computed at once, so that lowering and passes can read them.
inline constexpr int64_t kMostFoldedElements = 1024;

/// The value of `primitive` on `inputs`, simplified. Checks nothing and leaves no guard.
///
/// Small constants are folded and arithmetic on `Sizes` is done on Dims. Chains of views collapse.
/// Broadcasts move outward, so that nothing is computed more often than it varies.
Value apply(Primitive primitive, std::vector<Value> inputs, DType dtype, Shape shape);

/// `equal`, fit to replace `original`. A broadcast repeats only axes that are the constant 1, so
/// such an axis must never become a size that is 1 only by a guard.
Value in_place_of(const Value& original, Value equal);

/// `like` on other inputs of the same types and shapes.
Value with_inputs(const Value& like, std::vector<Value> inputs);

/// The elements of a short integer tensor, if they are known without running anything.
std::optional<std::vector<Dim>> known_sizes(const Value& value);

/// The number in every element of `value`, if it is one constant throughout.
std::optional<double> uniform_number(const Value& value);

/// `value` before any broadcast.
inline const Value& unbroadcast(const Value& value) {
  return value.is<Broadcast>() ? value.input(0) : value;  // NOLINT(*-const-ref-from-parameter)
}

// The parts of `apply`. Each returns no value where its rules do not fit.
Value fold_sizes(const Value& value);
Value simplify_view(const Value& value);
Value simplify_elementwise(const Value& value);

}  // namespace headrace::ir
