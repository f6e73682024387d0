#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "headrace/tensor.h"

namespace headrace::python {

/// A tensor that shares the array's memory and keeps it alive. There is none unless the array is
/// on the host, row-major, aligned, and of a supported type in this machine's byte order.
std::optional<Tensor> borrow(nanobind::handle array);

/// A NumPy array that shares the memory of a host tensor and keeps it alive. As in ONNX Runtime,
/// strings make an array of objects, a sequence a list, a map a dict, and an empty optional None.
nanobind::object to_numpy(Tensor tensor);

/// Adds `DType`, and the functions that make the values which `borrow` cannot.
void define_values(nanobind::module_& module);

}  // namespace headrace::python
