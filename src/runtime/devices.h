// The one place that knows which back ends there are.
#pragma once

#include <memory>
#include <vector>

#include "headrace/session.h"
#include "passes/compile.h"
#include "plan/backend.h"

namespace headrace::runtime {

Device choose_device(const SessionOptions& options);
std::unique_ptr<plan::Backend> make_backend(Device device, const SessionOptions& options);
passes::Target target_for(Device device);

Tensor allocate(Device device, DType dtype, std::vector<int64_t> shape);
void copy(const Tensor& source, const Tensor& target);

}  // namespace headrace::runtime
