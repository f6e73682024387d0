// How lowering finds the formula for a node. The operators themselves are in ops/.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <limits>
#include <span>
#include <string_view>
#include <unordered_map>
#include <variant>

#include "lower/node.h"

namespace headrace::lower {

inline constexpr size_t kVariadic = std::numeric_limits<size_t>::max();

/// A node with more inputs or other attributes than its row names is refused, so that nothing
/// which a later opset adds is ever ignored.
struct Operator {
  /// Outside ai.onnx, the domain comes first: "com.microsoft.BiasGelu".
  std::string_view name;
  std::variant<Value (*)(const Node&), Values (*)(const Node&)> lower;
  size_t most_inputs = 1;
  /// Separated by spaces. A `*` admits strays too, at the opsets that are known to define no
  /// others. It is for the operators on which ONNX Runtime lets them pass, so that published files
  /// have them.
  std::string_view attributes = {};
  /// Older opsets, which gave the operator another meaning, are refused.
  int64_t since = 1;

  bool has_attribute(std::string_view attribute) const;
  Values apply(const Node& node) const;
};

class OperatorTable {
 public:
  /// The rows outlive the table.
  explicit OperatorTable(std::initializer_list<std::span<const Operator>> families);

  /// Null if the operator is not supported at the node's opset.
  const Operator* find(const onnx::Node& node) const;

  /// By name.
  const std::unordered_map<std::string_view, const Operator*>& rows() const { return rows_; }

 private:
  std::unordered_map<std::string_view, const Operator*> rows_;
};

}  // namespace headrace::lower
