// The one place that knows which back ends there are.
#pragma once

#include <memory>

#include "headrace/session.h"
#include "plan/backend.h"

namespace headrace::runtime {

Device choose_device(const SessionOptions& options);
std::unique_ptr<plan::Backend> make_backend(Device device, const SessionOptions& options,
                                            std::shared_ptr<ThreadPool> pool);

}  // namespace headrace::runtime
