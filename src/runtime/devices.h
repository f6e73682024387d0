// The one place that knows which back ends there are.
#pragma once

#include <memory>

#include "headrace/session.h"
#include "passes/compile.h"
#include "plan/backend.h"

namespace headrace::runtime {

Device choose_device(const SessionOptions& options);
std::unique_ptr<plan::Backend> make_backend(Device device, const SessionOptions& options,
                                            std::shared_ptr<ThreadPool> pool);
passes::Target target_for(Device device, DType precision = DType::f32);

}  // namespace headrace::runtime
