#pragma once

#include <nanobind/nanobind.h>

namespace headrace::python {

/// Adds `IoBinding`, which `headrace.IOBinding` wraps.
void define_binding(nanobind::module_& module);

}  // namespace headrace::python
