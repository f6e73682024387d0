#include "base/symbolic/symbols.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/fail.h"
#include "base/symbolic/overflow.h"

namespace headrace {
namespace {

Key key_of_guard(const Guard& guard) {
  const Key a = guard.a.key(), b = guard.b.key();
  const bool symmetric =
      guard.relation == Guard::Relation::equal || guard.relation == Guard::Relation::unequal;
  return symmetric && b < a ? key_of(guard.relation, b, a) : key_of(guard.relation, a, b);
}

bool mentions(const Dim& dim, int symbol) {
  return std::ranges::count(symbols_in(dim), symbol, &Atom::symbol) > 0;
}

/// The atom of a term that is plus or minus one atom.
const Atom* lone_atom(const Term& term) {
  const bool lone = term.factors.size() == 1 && (term.coefficient == 1 || term.coefficient == -1);
  return lone ? term.factors.front().get() : nullptr;
}

}  // namespace

bool Guard::holds(SymbolValues symbols) const {
  const int64_t x = a.evaluate(symbols), y = b.evaluate(symbols);
  switch (relation) {
    case Relation::equal: return x == y;
    case Relation::unequal: return x != y;
    case Relation::at_most: return x <= y;
    case Relation::less: return x < y;
    case Relation::small: return stays_small(a, symbols);
  }
  return false;
}

Symbols::Symbols(SymbolValues samples, std::span<const Bounds> bounds) {
  for (size_t i = 0; i < samples.size(); ++i) add(samples[i], bounds[i]);
}

int Symbols::add(int64_t sample, Bounds bounds) {
  const auto index = static_cast<int>(values_.size());
  values_.push_back(make_symbol(index, sample, bounds));
  dependents_.emplace_back();
  return index;
}

Dim Symbols::abbreviate(const Dim& dim) {
  const auto [entry, is_new] = abbreviated_.try_emplace(dim.key());
  if (is_new) {
    entry->second = add(dim.sample(), bounds_of(dim));
    abbreviations_.push_back({entry->second, dim});
  }
  return values_[entry->second];
}

std::vector<int64_t> Symbols::complete(std::vector<int64_t> given) const {
  if (abbreviations_.empty()) return given;
  std::vector<int64_t> all;
  auto next = given.begin();
  for (const auto& [symbol, meaning] : abbreviations_) {
    while (std::ssize(all) < symbol) all.push_back(*next++);
    all.push_back(meaning.evaluate(all));
  }
  all.insert(all.end(), next, given.end());
  return all;
}

Dim Symbols::make_symbol(int index, int64_t sample, Bounds bounds) {
  if (bounds.lowest == bounds.highest) return sample;
  return to_dim(Atom{.symbol = index, .sample = sample, .bounds = bounds, .owner = this});
}

void Symbols::add_guard(const Guard& guard) {
  expect(!frozen_, "no guard after lowering");
  if (guard_keys_.insert(key_of_guard(guard)).second) guards_.push_back(guard);
}

bool Symbols::has_guard(const Guard& guard) const {
  return guard_keys_.contains(key_of_guard(guard));
}

bool Symbols::admit(SymbolValues symbols) const {
  return std::ranges::all_of(guards_, [&](const Guard& guard) { return guard.holds(symbols); });
}

// The guards that a conclusion came from stay, so it needs none of its own.
bool Symbols::refine() {
  bool changed = false;
  for (const Guard& guard : guards_) {
    if (guard.relation != Guard::Relation::equal) continue;
    const auto gap = checked_difference(guard.a.substitute(values_), guard.b.substitute(values_));
    if (!gap || gap->is_constant()) {
      continue;
    }
    const Dim zero = exact_div(*gap, content(*gap)).value_or(*gap);
    changed = narrow(zero) || merge(zero) || changed;
  }
  return changed;
}

// Solves `zero == 0` for its latest symbol that can be solved for without losing that it is a size.
bool Symbols::merge(const Dim& zero) {
  const Atom* chosen = nullptr;
  Dim solution;
  for (const Term& term : zero.polynomial()->terms) {
    const Atom* atom = lone_atom(term);
    if (atom == nullptr || atom->kind != Atom::Kind::symbol) continue;
    const Dim rest = (to_dim({term}) - zero) * term.coefficient;
    if (mentions(rest, atom->symbol)) continue;
    if (atom->bounds.lowest >= 0 && !provably_at_most(0, rest)) continue;
    if (chosen == nullptr || atom->symbol > chosen->symbol) {
      chosen = atom;
      solution = rest;
    }
  }
  if (chosen != nullptr) replace(*chosen, solution);
  return chosen != nullptr;
}

// `min(n, 512) == n`, which slicing a table of positions leaves, says that n is at most 512.
bool Symbols::narrow(const Dim& zero) {
  for (const Term& term : zero.polynomial()->terms) {
    const Atom* atom = lone_atom(term);
    if (atom == nullptr || (atom->kind != Atom::Kind::min && atom->kind != Atom::Kind::max))
      continue;
    const Dim& limit = atom->a.is_constant() ? atom->a : atom->b;
    const Dim& size = atom->a.is_constant() ? atom->b : atom->a;
    const Dim rest = (to_dim({term}) - zero) * term.coefficient;
    if (!limit.is_constant() || rest.key() != size.key()) continue;

    const Term& lead = size.polynomial()->terms.front();
    const Atom* symbol = lone_atom(lead);
    const auto bound = checked_difference(limit, size - to_dim({lead}));
    if (symbol == nullptr || symbol->kind != Atom::Kind::symbol || lead.coefficient != 1) continue;
    if (!bound || !bound->is_constant()) continue;
    Bounds bounds = symbol->bounds;
    (atom->kind == Atom::Kind::min ? bounds.highest : bounds.lowest) = bound->sample();
    replace(*symbol, make_symbol(symbol->symbol, symbol->sample, bounds));
    return true;
  }
  return false;
}

void Symbols::replace(const Atom& symbol, const Dim& value) {
  std::vector<int> changed = std::exchange(dependents_[symbol.symbol], {});
  values_[symbol.symbol] = value;
  for (const int dependent : changed) values_[dependent] = values_[dependent].substitute(values_);
  changed.push_back(symbol.symbol);
  for (const Atom* mentioned : symbols_in(value)) {
    std::vector<int>& dependents = dependents_[mentioned->symbol];
    std::ranges::copy_if(changed, std::back_inserter(dependents),
                         [&](int index) { return index != mentioned->symbol; });
  }
}

}  // namespace headrace
