// ONNX Runtime's .ort files: an ONNX graph, optimised and stored as FlatBuffers.
#pragma once

#include <string>
#include <string_view>

namespace headrace::onnx {

inline bool is_ort_format(std::string_view bytes) {
  return bytes.size() > 8 && bytes.substr(4, 4) == "ORTM";
}

/// The same model as a ModelProto, so that one parser checks both formats. If the bytes are
/// damaged, throws `ErrorKind::not_onnx` with the reason alone.
std::string ort_format_to_onnx(std::string_view bytes);

}  // namespace headrace::onnx
