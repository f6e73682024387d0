#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "base/symbolic/dim.h"
#include "base/symbolic/polynomial.h"

namespace headrace {

/// A relation that held for the sample, and that a Program relies on.
struct Guard {
  /// `small` is of `a` alone: see `stays_small`.
  enum class Relation : uint8_t { equal, unequal, at_most, less, small };

  Relation relation;
  Dim a;
  Dim b;

  bool holds(SymbolValues symbols) const;
};

/// The range of a symbol that is the size of an axis.
inline constexpr Bounds kSizeBounds{0, int64_t{1} << 48};

/// The symbols of one Program, and the guards that comparing their Dims has left.
class Symbols {
 public:
  Symbols(SymbolValues samples, std::span<const Bounds> bounds);
  Symbols(const Symbols&) = delete;  // Dims point back here.
  Symbols& operator=(const Symbols&) = delete;
  ~Symbols() = default;

  /// What each symbol stands for: itself, or what `refine` has shown it to equal.
  std::span<const Dim> values() const { return values_; }

  /// Returns the index of a further symbol, whose value the caller will give.
  int add(int64_t sample, Bounds bounds);

  /// A symbol that stands for `dim`. It keeps expressions short, at the price of what they prove.
  Dim abbreviate(const Dim& dim);

  /// The value of every symbol, from those of the ones that are not abbreviations.
  std::vector<int64_t> complete(std::vector<int64_t> given) const;

  void add_guard(const Guard& guard);
  bool has_guard(const Guard& guard) const;
  std::span<const Guard> guards() const { return guards_; }

  /// Draws conclusions from the equality guards: merges symbols and narrows their bounds. Returns
  /// true if `values()` changed. Dims are immutable, so the caller then lowers again.
  bool refine();

  /// From now on, a comparison that needs a guard is a fault.
  void freeze() { frozen_ = true; }
  bool is_frozen() const { return frozen_; }

  /// Whether every guard holds for a call with these sizes.
  bool admit(SymbolValues symbols) const;

 private:
  Dim make_symbol(int index, int64_t sample, Bounds bounds);
  bool merge(const Dim& zero);
  bool narrow(const Dim& zero);
  void replace(const Atom& symbol, const Dim& value);

  struct Abbreviation {
    int symbol;
    Dim meaning;
  };

  std::vector<Dim> values_;
  std::vector<std::vector<int>> dependents_;  ///< By symbol: the others whose value mentions it.
  std::vector<Abbreviation> abbreviations_;
  std::unordered_map<Key, int> abbreviated_;
  std::vector<Guard> guards_;
  std::unordered_set<Key> guard_keys_;
  bool frozen_ = false;
};

}  // namespace headrace
