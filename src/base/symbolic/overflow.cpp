#include "base/symbolic/overflow.h"

#include <algorithm>
#include <cmath>

#include "base/symbolic/polynomial.h"
#include "base/symbolic/symbols.h"

namespace headrace {
namespace {

/// Above any size, with room to spare for what simplifying a quotient adds.
constexpr double kLargestMagnitude = 0x1p52;

/// Whether the terms' magnitudes have a small sum, where `value_of` gives each atom's value.
template <class ValueOf>
bool has_small_terms(const Dim& dim, const ValueOf& value_of) {
  double total = 0;
  for (const Term& term : dim.polynomial()->terms) {
    auto value = static_cast<double>(term.coefficient);
    for (const auto& atom : term.factors) value *= static_cast<double>(value_of(*atom));
    total += std::abs(value);
  }
  return total <= kLargestMagnitude;
}

bool is_one_atom(const Dim& dim) {
  const std::vector<Term>& terms = dim.polynomial()->terms;
  return terms.size() == 1 && terms.front().coefficient == 1 && terms.front().factors.size() == 1;
}

double largest_magnitude(const Atom& atom) {
  return std::max(-static_cast<double>(atom.bounds.lowest),
                  static_cast<double>(atom.bounds.highest));
}

}  // namespace

bool stays_small(const Dim& dim, SymbolValues symbols) {
  return has_small_terms(dim, [&](const Atom& atom) { return evaluate(atom, symbols); });
}

Dim overflow_checked(const Dim& dim) {
  if (dim.is_constant() || is_one_atom(dim)) return dim;
  if (!has_small_factors(dim) ||
      !has_small_terms(dim, [](const Atom& atom) { return atom.sample; }))
    return wrapped_atom(dim);
  // After lowering there is only the passes' own arithmetic, which is on real sizes.
  Symbols& symbols = *dim.polynomial()->owner;
  if (!symbols.is_frozen() && !has_small_terms(dim, largest_magnitude))
    symbols.add_guard({Guard::Relation::small, dim, 0});
  return dim;
}

}  // namespace headrace
