#pragma once

#include <nanobind/nanobind.h>

namespace headrace::python {

/// Adds `SessionOptions`, and what sets them from ONNX Runtime's.
void define_options(nanobind::module_& module);

}  // namespace headrace::python
