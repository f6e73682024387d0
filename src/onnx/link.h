#pragma once

#include "onnx/model.h"

namespace headrace::onnx {

/// Numbers every value, gives each node its opset and captures, and sorts the nodes, which some
/// exporters store out of order. Throws on an undefined or twice-defined name and on a cycle.
void link(Model& model);

}  // namespace headrace::onnx
