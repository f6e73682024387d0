// The operator table. Each family's file holds its formulas and its rows.
#pragma once

#include <span>
#include <string_view>
#include <variant>

#include "ops/node.h"

namespace headrace::ops {

struct Operator {
  /// Outside ai.onnx, the domain comes first: "com.microsoft.BiasGelu".
  std::string_view name;
  std::variant<Value (*)(const Node&), Values (*)(const Node&)> lower;
  /// Older opsets, which gave the operator another meaning, are refused.
  int64_t since = 1;
};

/// Null if the operator is not supported at the node's opset.
const Operator* find_operator(const onnx::Node& node);

std::span<const Operator> elementwise_operators();

}  // namespace headrace::ops
