#pragma once

#include <string_view>

namespace headrace::onnx {

/// Throws if a ModelProto nests its graphs too deeply, or holds too many nodes or declarations.
/// It only counts, so such a model costs no memory and none of its weights is read.
void take_census(std::string_view model);

}  // namespace headrace::onnx
