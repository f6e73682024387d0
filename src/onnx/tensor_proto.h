#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "onnx/model.h"
#include "onnx/wire.h"

namespace headrace::onnx {

/// Parses a TensorProto and reads its elements, from external data if need be.
Initializer parse_tensor(std::string_view bytes, const Source& source);

/// ONNX's name for an element type that headrace lacks.
std::string unsupported_type_name(int64_t code);

}  // namespace headrace::onnx
