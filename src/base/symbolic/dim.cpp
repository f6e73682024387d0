// Arithmetic on Dims. Comparisons are in proofs.cpp.
#include "base/symbolic/dim.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "base/limits.h"
#include "base/symbolic/polynomial.h"

namespace headrace {
namespace {

int64_t wrapping_product(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

int64_t wrapping_sum(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

bool by_key(const std::shared_ptr<const Atom>& a, const std::shared_ptr<const Atom>& b) {
  return a->key < b->key;
}

int64_t combine(Atom::Kind kind, int64_t a, int64_t b) {
  if (kind == Atom::Kind::wrapped) return a;
  if (kind == Atom::Kind::floor_div) return floor_quotient(a, b);
  return kind == Atom::Kind::min ? std::min(a, b) : std::max(a, b);
}

Dim make_atom(Atom::Kind kind, const Dim& a, const Dim& b, Bounds bounds) {
  return to_dim(Atom{.kind = kind,
                     .a = a,
                     .b = b,
                     .sample = combine(kind, a.sample(), b.sample()),
                     .bounds = bounds,
                     .owner = (a.is_constant() ? b : a).polynomial()->owner});
}

Dim extremum(Atom::Kind kind, const Dim& a, const Dim& b) {
  if (provably_at_most(a, b)) return kind == Atom::Kind::min ? a : b;
  if (provably_at_most(b, a)) return kind == Atom::Kind::min ? b : a;
  const Bounds x = bounds_of(a), y = bounds_of(b);
  const Bounds bounds{combine(kind, x.lowest, y.lowest), combine(kind, x.highest, y.highest)};
  return a.key() < b.key() ? make_atom(kind, a, b, bounds) : make_atom(kind, b, a, bounds);
}

Dim quotient_atom(const Dim& a, int64_t divisor) {
  Bounds bounds = bounds_of(a);
  if (bounds.lowest != Bounds{}.lowest) bounds.lowest = floor_quotient(bounds.lowest, divisor);
  if (bounds.highest != Bounds{}.highest) bounds.highest = floor_quotient(bounds.highest, divisor);
  return make_atom(Atom::Kind::floor_div, a, divisor, bounds);
}

/// Whether `(a / inner + addend) / outer` can be `(a + addend * inner) / (inner * outer)` without
/// overflow.
bool quotients_merge(const Dim& inner, const Dim& addend, int64_t outer) {
  constexpr int64_t kLargestWithSymbolicAddend = 1 << 10;
  if (!inner.is_constant() || inner.sample() < 1) return false;
  return inner.sample() <= kLargestFactor / outer &&
         (addend.is_constant() || inner.sample() <= kLargestWithSymbolicAddend);
}

// Whole multiples leave the quotient and nested quotients merge, so that the sizes after two
// strided convolutions are equal as expressions wherever they are equal as numbers.
Dim floor_div_by_constant(const Dim& a, int64_t divisor) {
  if (divisor > kLargestFactor) return quotient_atom(a, divisor);
  std::vector<Term> whole = terms_of(a), rest = whole;
  for (size_t i = 0; i < whole.size(); ++i) {
    const bool splits = whole[i].factors.empty() || whole[i].coefficient % divisor == 0;
    whole[i].coefficient = splits ? floor_quotient(whole[i].coefficient, divisor) : 0;
    rest[i].coefficient -= whole[i].coefficient * divisor;
  }
  Dim quotient = to_dim(std::move(whole));
  Dim remainder = to_dim(std::move(rest));
  if (remainder.is_constant()) return quotient;

  const int64_t common = std::gcd(content(remainder), divisor);
  remainder = exact_div(remainder, common).value_or(remainder);
  divisor /= common;

  const Term& lead = remainder.polynomial()->terms.front();
  if (lead.coefficient == 1 && lead.factors.size() == 1) {
    const Atom& inner = *lead.factors.front();
    const Dim addend = remainder - to_dim({lead});
    if (inner.kind == Atom::Kind::floor_div && quotients_merge(inner.b, addend, divisor))
      return quotient + floor_div(inner.a + addend * inner.b, inner.b * divisor);
  }
  return quotient + quotient_atom(remainder, divisor);
}

Dim substitute_atom(const Atom& atom, std::span<const Dim> symbols) {
  if (atom.kind == Atom::Kind::symbol) return symbols[atom.symbol];
  const Dim a = atom.a.substitute(symbols), b = atom.b.substitute(symbols);
  if (atom.kind == Atom::Kind::wrapped) return wrapped_atom(a);
  return atom.kind == Atom::Kind::floor_div ? floor_div(a, b) : extremum(atom.kind, a, b);
}

}  // namespace

Dim wrapped_atom(const Dim& a) {
  return a.is_constant() ? a : make_atom(Atom::Kind::wrapped, a, 0, {});
}

int64_t evaluate(const Atom& atom, SymbolValues symbols) {
  if (atom.kind == Atom::Kind::symbol) return symbols[atom.symbol];
  return combine(atom.kind, atom.a.evaluate(symbols), atom.b.evaluate(symbols));
}

int64_t Dim::evaluate(SymbolValues symbols) const {
  if (is_constant()) return sample_;
  int64_t sum = 0;
  for (const Term& term : polynomial_->terms) {
    int64_t value = term.coefficient;
    for (const auto& atom : term.factors)
      value = wrapping_product(value, headrace::evaluate(*atom, symbols));
    sum = wrapping_sum(sum, value);
  }
  return sum;
}

Dim Dim::substitute(std::span<const Dim> symbols) const {
  if (is_constant()) return *this;
  Dim sum = 0;
  for (const Term& term : polynomial_->terms) {
    Dim value = term.coefficient;
    for (const auto& atom : term.factors) value = value * substitute_atom(*atom, symbols);
    sum = sum + value;
  }
  return sum;
}

Key Dim::key() const {
  return is_constant() ? Key{static_cast<uint64_t>(sample_), 0} : polynomial_->key;
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return wrapping_sum(a.sample(), b.sample());
  if (a.is(0) || b.is(0)) return a.is(0) ? b : a;
  std::vector<Term> terms = terms_of(a);
  std::ranges::move(terms_of(b), std::back_inserter(terms));
  return to_dim(std::move(terms));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return wrapping_product(a.sample(), b.sample());
  if (a.is(1) || b.is(1)) return a.is(1) ? b : a;
  std::vector<Term> terms;
  const std::vector<Term> left = terms_of(a), right = terms_of(b);
  if (std::ssize(left) * std::ssize(right) > limits::kMostTerms) {
    fail(ErrorKind::unsupported, "a size is a polynomial of more than {} terms",
         limits::kMostTerms);
  }
  for (const Term& x : left) {
    for (const Term& y : right) {
      Term& term = terms.emplace_back(Term{wrapping_product(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors), by_key);
    }
  }
  return to_dim(std::move(terms));
}

Dim operator-(const Dim& a) { return a * -1; }
Dim operator-(const Dim& a, const Dim& b) { return a + -b; }

std::optional<Dim> exact_div(const Dim& a, const Dim& b) {
  if (b.is(0)) return std::nullopt;
  if (b.is(1) || b.is(-1)) return a * b;
  const Term divisor = terms_of(b).front();
  Dim quotient = 0;
  for (Dim rest = a; !rest.is(0);) {
    const Term lead = terms_of(rest).front();
    Term part{floor_quotient(lead.coefficient, divisor.coefficient), {}};
    if (wrapping_product(part.coefficient, divisor.coefficient) != lead.coefficient ||
        !std::ranges::includes(lead.factors, divisor.factors, by_key)) {
      return std::nullopt;
    }
    std::ranges::set_difference(lead.factors, divisor.factors, std::back_inserter(part.factors),
                                by_key);
    const Dim step = to_dim({std::move(part)});
    quotient = quotient + step;
    rest = rest - step * b;
  }
  return quotient;
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (b.is(0)) fail(ErrorKind::invalid_argument, "a size of {} is divided by zero", a);
  if (a.is_constant() && b.is_constant()) return floor_quotient(a.sample(), b.sample());
  if (const auto quotient = exact_div(a, b)) return *quotient;
  if (b.is_constant() && b.sample() > 0) return floor_div_by_constant(a, b.sample());
  const bool nonnegative = bounds_of(a).lowest >= 0 && bounds_of(b).lowest >= 0;
  return make_atom(Atom::Kind::floor_div, a, b,
                   nonnegative ? Bounds{0, bounds_of(a).highest} : Bounds{});
}

Dim ceil_div(const Dim& a, const Dim& b) {
  constexpr int64_t kSmall = int64_t{1} << 32;
  const bool small = b.is_constant() && b.sample() > 0 && b.sample() < kSmall;
  return small && !a.is_constant() ? floor_div(a + (b - 1), b) : -floor_div(-a, b);
}

Dim min(const Dim& a, const Dim& b) { return extremum(Atom::Kind::min, a, b); }
Dim max(const Dim& a, const Dim& b) { return extremum(Atom::Kind::max, a, b); }

std::string to_string(const Dim& dim) { return std::to_string(dim.sample()); }

Dim product(std::span<const Dim> dims) {
  return std::accumulate(dims.begin(), dims.end(), Dim(1), std::multiplies<>());
}

bool is_constant(std::span<const Dim> dims) { return std::ranges::all_of(dims, &Dim::is_constant); }

Shape to_dims(std::span<const int64_t> values) { return {values.begin(), values.end()}; }

std::vector<int64_t> samples(std::span<const Dim> dims) {
  std::vector<int64_t> values(dims.size());
  std::ranges::transform(dims, values.begin(), &Dim::sample);
  return values;
}

std::vector<int64_t> evaluate(std::span<const Dim> dims, SymbolValues symbols) {
  std::vector<int64_t> values(dims.size());
  std::ranges::transform(dims, values.begin(), [&](const Dim& d) { return d.evaluate(symbols); });
  return values;
}

std::string to_string(const Shape& shape) { return to_string(samples(shape)); }

}  // namespace headrace
