#pragma once

#include <string_view>

#include "onnx/model.h"
#include "onnx/wire.h"

namespace headrace::onnx {

/// Parses a TensorProto and reads its elements, from external data if need be.
Initializer parse_tensor(std::string_view bytes, const ModelSource& source);

/// The same, but the elements may be left to `source.reads`.
Initializer start_tensor(std::string_view bytes, const ModelSource& source);

/// How many bytes a TensorProto's elements take as raw data.
uint64_t packed_size_of(std::string_view bytes);

/// Parses a SparseTensorProto, and fills in its zeros.
Initializer parse_sparse_tensor(std::string_view bytes, const ModelSource& source);

}  // namespace headrace::onnx
