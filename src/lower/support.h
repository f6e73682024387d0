#pragma once

#include <functional>

#include "lower/operators.h"
#include "onnx/model.h"

namespace headrace::lower {

/// If has no formula: lowering follows the branch that is taken.
inline bool is_if(const onnx::Node& node) { return node.domain.empty() && node.op_type == "If"; }

/// Throws one error that lists every operator, attribute, input and output that headrace lacks.
void require_support(const onnx::Graph& main, const OperatorTable& operators,
                     const std::function<bool(const onnx::Node&)>& is_extra);

}  // namespace headrace::lower
