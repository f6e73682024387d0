#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

// The library's own build gives this on Windows, where only a definition can be exported.
#ifndef HEADRACE_API
#define HEADRACE_API __attribute__((visibility("default")))
#endif

namespace headrace {

enum class ErrorKind : uint8_t {
  no_such_file,      ///< A model or one of its data files cannot be read.
  not_onnx,          ///< The bytes do not parse as an ONNX model.
  invalid_model,     ///< The model parses but breaks the rules of ONNX.
  unsupported,       ///< The model is valid but uses something that headrace lacks.
  invalid_argument,  ///< An input or an option is wrong.
  device,            ///< The device, its driver or a library it needs is missing or failed.
  out_of_memory,
  internal,  ///< A fault in headrace itself.
  cancelled,
};

/// What every function of the library throws. The message names the cause.
class HEADRACE_API Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace headrace
