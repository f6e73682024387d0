#pragma once

#include "headrace/session.h"
#include "onnx/model.h"

namespace headrace {

/// For the library's own code, which may change a model before it is loaded.
struct SessionFactory {
  static Session from_model(onnx::Model model, const SessionOptions& options);
};

}  // namespace headrace
