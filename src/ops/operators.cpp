#include "ops/operators.h"

#include <array>

namespace headrace::ops {

const Operator* find_operator(const onnx::Node& node) {
  constexpr std::array kFamilies{elementwise_operators};
  const std::string name = node.domain.empty() ? node.op_type : node.domain + "." + node.op_type;
  for (const auto family : kFamilies) {
    for (const Operator& op : family()) {
      if (op.name == name && op.since <= node.opset) return &op;
    }
  }
  return nullptr;
}

}  // namespace headrace::ops
