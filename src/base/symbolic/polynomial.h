// The canonical form behind `Dim`: a sum of products of atoms.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include "base/symbolic/dim.h"

namespace headrace {

class Symbols;

/// An inclusive range. The ends of int64 stand for infinity.
struct Bounds {
  int64_t lowest = std::numeric_limits<int64_t>::min();
  int64_t highest = std::numeric_limits<int64_t>::max();
};

/// What a polynomial cannot express: a symbol; a quotient, minimum or maximum of two Dims; or the
/// value of one Dim after it has wrapped around int64, of which nothing is known.
struct Atom {
  enum class Kind : uint8_t { symbol, floor_div, min, max, wrapped };

  Kind kind = Kind::symbol;
  int symbol = -1;
  Dim a = 0;
  Dim b = 0;
  int64_t sample = 0;
  Bounds bounds = {};
  Symbols* owner = nullptr;
  Key key = {};
};

struct Term {
  int64_t coefficient = 0;
  std::vector<std::shared_ptr<const Atom>> factors;  ///< Sorted by key; none in a constant term.
};

struct Polynomial {
  std::vector<Term> terms;  ///< In graded lexicographic order, highest first.
  Bounds bounds;
  Symbols* owner = nullptr;
  Key key;
};

Dim to_dim(Atom atom);
Dim wrapped_atom(const Dim& a);
Dim to_dim(std::vector<Term> terms);
std::vector<Term> terms_of(const Dim& dim);
Bounds bounds_of(const Dim& dim);
int64_t evaluate(const Atom& atom, SymbolValues symbols);

/// Each symbol that `dim` mentions, as often as it does. They live as long as `dim`.
std::vector<const Atom*> symbols_in(const Dim& dim);

/// `a - b`, unless a coefficient would overflow.
std::optional<Dim> checked_difference(const Dim& a, const Dim& b);

/// Proofs and quotients multiply coefficients and divisors, which is safe for those up to this.
inline constexpr int64_t kLargestFactor = int64_t{1} << 31;

/// Whether no coefficient but the constant term is beyond `kLargestFactor`.
bool has_small_factors(const Dim& dim);

/// Whether writing `dim` out in full takes more than `limit` atoms. Takes time in `limit` alone.
bool is_longer_than(const Dim& dim, int limit);

/// The greatest common divisor of the coefficients.
int64_t content(const Dim& dim);

constexpr int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0) return 0;  // Only met while trying the guards of a Program that will not match.
  if (b == -1) return static_cast<int64_t>(0 - static_cast<uint64_t>(a));
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

}  // namespace headrace
