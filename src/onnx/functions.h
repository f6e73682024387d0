#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "onnx/model.h"

namespace headrace::onnx {

/// An operator that the model defines in terms of others.
struct Function {
  std::map<std::string, size_t> inputs;  ///< The position of each.
  size_t input_count = 0;
  std::vector<std::string> outputs;
  std::vector<Node> nodes;
  Attributes defaults;
  Opsets opsets;
};

/// By domain, name and overload.
using Functions =
    std::map<std::tuple<std::string, std::string, std::string>, Function, std::less<>>;

/// Replaces each call in `graph` and its subgraphs by the function's nodes.
void inline_functions(Graph& graph, const Functions& functions);

}  // namespace headrace::onnx
