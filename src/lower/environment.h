// How values pass from the segment that computes them to the later ones that read them.
//
// A segment exports what stays live into the call's environment, and imports only what it reads.
// So it depends neither on the path that led to it, nor on how much else is live.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/symbolic/polynomial.h"
#include "ir/value.h"
#include "lower/opaque.h"

namespace headrace::lower {

/// What is known of an exported value before any call: constants stay constants, and sizes keep
/// their relations to those of other values.
struct Form {
  struct Symbol {
    Key name;  ///< The same in every Form that has this symbol.
    Bounds bounds;

    Key key() const { return key_of(name, bounds.lowest, bounds.highest); }
  };

  /// Its parts are constants, `Sizes`, and `Input`s that number a Binding's tensors. Its Dims are
  /// in `symbols`.
  ir::Value value;
  std::vector<Symbol> symbols;
  Key key;
  bool holds_large_constant = false;
};

/// An exported value in one call.
struct Binding {
  std::shared_ptr<const Form> form;
  Tensors tensors;
  std::vector<int64_t> symbols;
};

/// The live values of one run of a graph, by value id.
class Environment {
 public:
  /// A subgraph sees the values of its `outer` environment too, which outlives it.
  explicit Environment(const Environment* outer = nullptr) : outer_(outer) {}

  const Binding* find(int id) const;
  void bind(int id, Binding binding) { bindings_.insert_or_assign(id, std::move(binding)); }
  void release(int id) { bindings_.erase(id); }

 private:
  const Environment* outer_;
  std::unordered_map<int, Binding> bindings_;
};

struct Export {
  int id;
  std::shared_ptr<const Form> form;
  std::vector<int> slots;    ///< The segment's, for each of the Binding's tensors.
  std::vector<int> symbols;  ///< Likewise.
  /// If set, the Binding's one tensor is this sequence, whose parts name the segment's slots.
  ir::Value packed = {};

  Binding bind(std::span<const Tensor> all_slots, SymbolValues all_symbols) const;
};

/// What a segment demands of a value that it reads from the environment.
struct Import {
  enum class Kind : uint8_t {
    exact,    ///< It has the Form that the segment was lowered for.
    loose,    ///< It has any Form, and is taken as a tensor of `dtype` within `extents`.
    passed,   ///< It is any tensor of `dtype`, and is only handed on as an output of the model.
    unbound,  ///< It is an input that the caller left at its default.
  };

  int id;
  Kind kind;
  int place;  ///< Of its first reader.
  Key form = {};
  DType dtype = DType::none;
  std::vector<Bounds> extents = {};
  /// Where the Form's symbols, or a loose tensor's sizes, stand among the segment's.
  std::vector<int> symbols = {};

  /// False if the value does not suit. If it does, its symbols are added to `given`.
  bool collect_symbols(const Environment& environment, std::vector<int64_t>& given) const;

  /// Whether it is the value's Form or shape that does not suit.
  bool is_mismatched(const Environment& environment) const;
};

/// The tensor that `value` stands for, whose `Input`s number `slots`.
Tensor assemble(const ir::Value& value, std::span<const Tensor> slots, SymbolValues symbols);
Tensor assemble(const Binding& binding);

/// Programs see only the bits of a small type.
Tensor as_stored(Tensor tensor);

}  // namespace headrace::lower
