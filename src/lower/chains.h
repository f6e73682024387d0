#pragma once

#include <functional>

#include "onnx/model.h"

namespace headrace::lower {

/// Spells each Sum, Mean, Min, Max and SequenceConstruct of many operands as a chain of nodes that
/// take one more each. They lower to the same values, but a segment can end between them, as it
/// must where the operands' ranks vary independently.
///
/// The model shares no subgraph with another. Nodes for which `is_custom` holds are left alone.
void chain_variadic_nodes(onnx::Model& model,
                          const std::function<bool(const onnx::Node&)>& is_custom);

}  // namespace headrace::lower
