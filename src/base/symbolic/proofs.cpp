// Comparisons of Dims: proved where possible, guarded otherwise.
#include <algorithm>

#include "base/symbolic/dim.h"
#include "base/symbolic/polynomial.h"
#include "base/symbolic/symbols.h"

namespace headrace {
namespace {

// Intervals lose the link between an atom and its operands, as in `n - min(n, 512)`. So one atom
// at a time is replaced by what bounds it.
bool provably_nonnegative(const Dim& dim, int depth) {
  if (bounds_of(dim).lowest >= 0) return true;
  if (depth == 0 || dim.sample() < 0) return false;
  for (const Term& term : dim.polynomial()->terms) {
    if (term.factors.size() != 1) continue;
    const Atom& atom = *term.factors.front();
    if (atom.kind == Atom::Kind::symbol || atom.kind == Atom::Kind::wrapped) continue;
    if (!checked_difference(atom.a, atom.b) || !has_small_factors(dim)) return false;
    const Dim rest = dim - to_dim({term});
    const int64_t factor = term.coefficient;
    if (atom.kind == Atom::Kind::floor_div) {
      if (!atom.b.is_constant() || atom.b.sample() < 0 || atom.b.sample() > kLargestFactor)
        continue;
      const Dim scaled_quotient = factor > 0 ? atom.a - atom.b + 1 : atom.a;
      return provably_nonnegative(rest * atom.b + scaled_quotient * factor + atom.b - 1, depth - 1);
    }
    const bool with_a = provably_nonnegative(rest + atom.a * factor, depth - 1);
    const bool either_will_do = (atom.kind == Atom::Kind::max) == (factor > 0);
    if (with_a == either_will_do) return with_a;
    return provably_nonnegative(rest + atom.b * factor, depth - 1);
  }
  return false;
}

Symbols& owner_of(const Dim& a, const Dim& b) {
  return *(a.is_constant() ? b : a).polynomial()->owner;
}

bool provably_less(const Dim& a, const Dim& b) {
  if (a.sample() >= b.sample()) return false;
  return bounds_of(a).highest < bounds_of(b).lowest ||
         (checked_difference(a, b) && provably_at_most(a + 1, b));
}

}  // namespace

bool same(const Dim& a, const Dim& b) {
  if (a.sample() != b.sample()) return false;
  return a.key() == b.key() || owner_of(a, b).has_guard({Guard::Relation::equal, a, b});
}

bool same(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, [](const Dim& x, const Dim& y) { return same(x, y); });
}

bool provably_at_most(const Dim& a, const Dim& b) {
  constexpr int kDepth = 4;
  if (a.sample() > b.sample()) return false;
  if (bounds_of(a).highest <= bounds_of(b).lowest) return true;
  const auto difference = checked_difference(b, a);
  return difference && provably_nonnegative(*difference, kDepth);
}

bool operator==(const Dim& a, const Dim& b) {
  if (same(a, b)) return true;
  if (provably_less(a, b) || provably_less(b, a)) return false;
  const bool holds = a.sample() == b.sample();
  owner_of(a, b).add_guard({holds ? Guard::Relation::equal : Guard::Relation::unequal, a, b});
  return holds;
}

bool operator<=(const Dim& a, const Dim& b) {
  if (provably_at_most(a, b)) return true;
  if (provably_less(b, a)) return false;
  const bool holds = a.sample() <= b.sample();
  owner_of(a, b).add_guard(holds ? Guard{Guard::Relation::at_most, a, b}
                                 : Guard{Guard::Relation::less, b, a});
  return holds;
}

int64_t Dim::specialize() const {
  static_cast<void>(*this == Dim(sample_));
  return sample_;
}

}  // namespace headrace
