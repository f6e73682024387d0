// What every pass is built from.
#pragma once

#include <functional>
#include <vector>

#include "ir/value_map.h"
#include "ir/walk.h"

namespace headrace::passes {

using ir::MapOp;
using ir::Value;
using Values = std::vector<Value>;

/// How often each value of a graph is read, by other values and as an output.
class Uses {
 public:
  explicit Uses(const Values& outputs);

  /// The values that read `value`, once for each time that they do.
  const Values& users(const Value& value) const { return entries_.at(value).users; }
  bool is_output(const Value& value) const { return entries_.at(value).is_output; }
  /// Whether one value alone reads it.
  bool is_private(const Value& value) const;
  const Values& order() const { return order_; }

 private:
  struct Readers {
    Values users;
    bool is_output = false;
  };

  Values order_;
  ir::ValueMap<Readers> entries_;
};

/// Far cheaper than `Uses`, for a pass that may have nothing to do.
template <class Primitive>
bool contains(const Values& outputs) {
  bool found = false;
  ir::walk(outputs, [&](const Value& value) { found = found || value.is<Primitive>(); });
  return found;
}

/// Gives an equal value to put in place of its argument, or none.
using Rule = std::function<Value(const Value&)>;

/// Rebuilds a graph from its leaves up. `rule` sees each value with its inputs already rewritten.
Values rewrite(const Values& outputs, const Rule& rule);

/// As `rewrite`, but `rule` sees each value as it is in the graph given, so it may consult `Uses`,
/// and builds its answer from that graph's values.
Values replace(const Values& outputs, const Rule& rule);

/// Applies `view`, which is a view of some other value of the same shape, to `x`.
Value view_like(const Value& view, const Value& x);

/// The chain of views `view`, with `base` in place of the value beneath it.
Value same_views_of(const Value& view, const Value& base);

}  // namespace headrace::passes
