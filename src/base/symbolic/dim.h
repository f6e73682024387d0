#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/key.h"

namespace headrace {

struct Polynomial;

/// The value of each symbol, for one call.
using SymbolValues = std::span<const int64_t>;

/// An integer expression over the sizes of a call, in canonical form, with its value for the
/// inputs being compiled for (the sample).
///
/// Dims compare as integers do. What the expressions prove is free; anything else is answered from
/// the sample and recorded as a guard (see `Symbols`). Code that must leave no guard, which is all
/// code after lowering, asks `same` and `provably_at_most` instead.
class Dim {
 public:
  Dim(int64_t value = 0) : sample_(value) {}  // NOLINT(google-explicit-constructor)
  Dim(int64_t sample, std::shared_ptr<const Polynomial> polynomial)
      : sample_(sample), polynomial_(std::move(polynomial)) {}

  bool is_constant() const { return polynomial_ == nullptr; }
  bool is(int64_t value) const { return is_constant() && sample_ == value; }

  /// For messages, and for Dims known to be constant. Leaves no guard, so decide nothing on it.
  int64_t sample() const { return sample_; }

  /// The sample, with a guard that every call has this same value.
  int64_t specialize() const;

  int64_t evaluate(SymbolValues symbols) const;

  /// The expression with symbol `i` replaced by `symbols[i]`.
  Dim substitute(std::span<const Dim> symbols) const;

  Key key() const;
  const Polynomial* polynomial() const { return polynomial_.get(); }

 private:
  int64_t sample_;
  std::shared_ptr<const Polynomial> polynomial_;
};

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator*(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);

/// Rounds down. A symbolic divisor must already be known not to be zero.
Dim floor_div(const Dim& a, const Dim& b);
/// Rounds up.
Dim ceil_div(const Dim& a, const Dim& b);
/// The quotient, if the expressions divide without remainder.
std::optional<Dim> exact_div(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);

bool same(const Dim& a, const Dim& b);
bool provably_at_most(const Dim& a, const Dim& b);

bool operator==(const Dim& a, const Dim& b);
bool operator<=(const Dim& a, const Dim& b);
inline bool operator>=(const Dim& a, const Dim& b) { return b <= a; }
inline bool operator<(const Dim& a, const Dim& b) { return !(b <= a); }
inline bool operator>(const Dim& a, const Dim& b) { return !(a <= b); }

/// The sample, since messages give real values.
std::string to_string(const Dim& dim);

using Shape = std::vector<Dim>;

Dim product(std::span<const Dim> dims);
bool same(const Shape& a, const Shape& b);
bool is_constant(std::span<const Dim> dims);
Shape to_dims(std::span<const int64_t> values);
std::vector<int64_t> samples(std::span<const Dim> dims);
std::vector<int64_t> evaluate(std::span<const Dim> dims, SymbolValues symbols);
std::string to_string(const Shape& shape);

}  // namespace headrace
