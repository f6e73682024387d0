#include "base/symbolic/polynomial.h"

#include <algorithm>
#include <compare>
#include <numeric>
#include <utility>

namespace headrace {
namespace {

constexpr Bounds kUnbounded;

int64_t saturate(__int128 value) {
  return static_cast<int64_t>(std::clamp<__int128>(value, kUnbounded.lowest, kUnbounded.highest));
}

Bounds operator+(Bounds a, Bounds b) {
  Bounds sum;
  if (a.lowest != kUnbounded.lowest && b.lowest != kUnbounded.lowest) {
    sum.lowest = saturate(__int128{a.lowest} + b.lowest);
  }
  if (a.highest != kUnbounded.highest && b.highest != kUnbounded.highest) {
    sum.highest = saturate(__int128{a.highest} + b.highest);
  }
  return sum;
}

Bounds operator*(Bounds a, Bounds b) {
  // Doubling an infinite end keeps it infinite under a change of sign.
  const auto times = [](int64_t x, int64_t y) {
    const bool infinite = x == kUnbounded.highest || y == kUnbounded.highest;
    const int64_t result = saturate(__int128{x} * y);
    return infinite ? saturate(__int128{result} * 2) : result;
  };
  const auto [lowest, highest] =
      std::minmax({times(a.lowest, b.lowest), times(a.lowest, b.highest),
                   times(a.highest, b.lowest), times(a.highest, b.highest)});
  return {lowest, highest};
}

std::strong_ordering compare_monomials(const Term& a, const Term& b) {
  if (const auto order = b.factors.size() <=> a.factors.size(); std::is_neq(order)) return order;
  return std::lexicographical_compare_three_way(
      a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
      [](const auto& x, const auto& y) { return x->key <=> y->key; });
}

void collect_like_terms(std::vector<Term>& terms) {
  std::ranges::sort(terms, [](auto& a, auto& b) { return std::is_lt(compare_monomials(a, b)); });
  std::vector<Term> collected;
  for (Term& term : terms) {
    if (!collected.empty() && std::is_eq(compare_monomials(collected.back(), term))) {
      int64_t& sum = collected.back().coefficient;
      __builtin_add_overflow(sum, term.coefficient, &sum);
    } else {
      collected.push_back(std::move(term));
    }
  }
  std::erase_if(collected, [](const Term& term) { return term.coefficient == 0; });
  terms = std::move(collected);
}

/// What is left of `budget` after paying one for each atom; negative once it has run out.
int after_atoms(const Dim& dim, int budget) {
  if (dim.is_constant()) return budget;
  for (const Term& term : dim.polynomial()->terms) {
    for (const auto& atom : term.factors) {
      --budget;
      if (budget < 0) return budget;
      budget = after_atoms(atom->b, after_atoms(atom->a, budget));
    }
  }
  return budget;
}

void collect_symbols(const Dim& dim, std::vector<const Atom*>& found) {
  if (dim.is_constant()) return;
  for (const Term& term : dim.polynomial()->terms) {
    for (const auto& atom : term.factors) {
      if (atom->kind == Atom::Kind::symbol) found.push_back(atom.get());
      collect_symbols(atom->a, found);
      collect_symbols(atom->b, found);
    }
  }
}

}  // namespace

std::vector<const Atom*> symbols_in(const Dim& dim) {
  std::vector<const Atom*> found;
  collect_symbols(dim, found);
  return found;
}

Dim to_dim(Atom atom) {
  atom.key = key_of(atom.kind, atom.symbol, atom.a, atom.b);
  return to_dim({Term{1, {std::make_shared<const Atom>(std::move(atom))}}});
}

Dim to_dim(std::vector<Term> terms) {
  collect_like_terms(terms);
  if (terms.empty()) return 0;
  if (terms.front().factors.empty()) return terms.front().coefficient;

  uint64_t sample = 0;  // Sizes wrap as int64 tensors do.
  Bounds bounds{0, 0};
  Key key;
  for (const Term& term : terms) {
    auto term_sample = static_cast<uint64_t>(term.coefficient);
    Bounds term_bounds{term.coefficient, term.coefficient};
    key = key_of(key, term.coefficient);
    for (const auto& factor : term.factors) {
      term_sample *= static_cast<uint64_t>(factor->sample);
      term_bounds = term_bounds * factor->bounds;
      key = key_of(key, factor->key);
    }
    sample += term_sample;
    bounds = bounds + term_bounds;
  }
  Symbols* owner = terms.front().factors.front()->owner;
  return {static_cast<int64_t>(sample),
          std::make_shared<const Polynomial>(Polynomial{std::move(terms), bounds, owner, key})};
}

std::vector<Term> terms_of(const Dim& dim) {
  if (!dim.is_constant()) return dim.polynomial()->terms;
  if (dim.is(0)) return {};
  return {Term{dim.sample(), {}}};
}

Bounds bounds_of(const Dim& dim) {
  return dim.is_constant() ? Bounds{dim.sample(), dim.sample()} : dim.polynomial()->bounds;
}

std::optional<Dim> checked_difference(const Dim& a, const Dim& b) {
  constexpr int64_t kSafe = int64_t{1} << 61;
  for (const Dim* side : {&a, &b}) {
    for (const Term& term : terms_of(*side)) {
      if (term.coefficient > kSafe || term.coefficient < -kSafe) return std::nullopt;
    }
  }
  return a - b;
}

bool has_small_factors(const Dim& dim) {
  return dim.is_constant() || std::ranges::all_of(dim.polynomial()->terms, [](const Term& term) {
           return term.factors.empty() ||
                  (term.coefficient >= -kLargestFactor && term.coefficient <= kLargestFactor);
         });
}

bool is_longer_than(const Dim& dim, int limit) { return after_atoms(dim, limit) < 0; }

int64_t content(const Dim& dim) {
  int64_t divisor = 0;
  for (const Term& term : terms_of(dim)) {
    if (term.coefficient == kUnbounded.lowest) return 1;
    divisor = std::gcd(divisor, term.coefficient);
  }
  return divisor;
}

}  // namespace headrace
