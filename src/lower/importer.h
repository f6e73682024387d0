#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "lower/segment.h"

namespace headrace::lower {

/// The inputs and symbols of a segment that is being lowered. Imports join them as they are first
/// read, and stay for every round of lowering.
class Importer {
 public:
  /// All but `sample` outlive it.
  Importer(const Frontier& start, SymbolValues sample, const Environment& environment);

  const std::shared_ptr<Symbols>& symbols() const { return symbols_; }
  const std::vector<Import>& imports() const { return imports_; }
  int slot_count() const { return slot_count_; }

  struct Request {
    int id;
    int place;                   ///< Of the reader.
    const Loosening* loosening;  ///< Null for a value that is to keep its Form.
    /// It is only handed on as an output of the model. If it is loosened, it comes with no shape.
    bool is_only_passed;
  };

  /// Null if the environment has no such value.
  ir::Value import(const Request& request);

  bool is_loose(int id) const;

  /// What other segments know a symbol by.
  Key name_of(int symbol) const;

 private:
  struct Imported {
    size_t import;
    int first_slot;
    std::vector<int> symbols;
  };
  /// A symbol's index among all, and among those that a call gives.
  struct SymbolIndex {
    int among_all;
    int among_given;
  };

  Imported add_import(const Request& request);
  SymbolIndex add_symbol(int64_t sample, Bounds bounds);

  const Environment& environment_;
  Key start_key_;
  std::shared_ptr<Symbols> symbols_;
  int slot_count_;
  int given_count_;
  std::vector<Import> imports_;
  std::unordered_map<int, Imported> imported_;  ///< By value id.
  std::unordered_map<Key, SymbolIndex> by_name_;
  std::unordered_map<int, Key> names_;  ///< Of imported symbols.
};

/// `value`, whose parts are constants, `Sizes` and `Input`s, with each symbol `i` replaced by
/// `symbols[i]` and each slot by `new_slot` of it.
ir::Value renumbered(const ir::Value& value, std::span<const Dim> symbols,
                     const std::function<int(int slot)>& new_slot);

}  // namespace headrace::lower
