#pragma once

#include <memory>

#include "gpu/kernel_store.h"
#include "vulkan/driver/logical_device.h"

namespace headrace::vulkan {

/// Compiles with shaderc, and then with the driver. What it loads is a `VkPipeline`.
std::shared_ptr<const gpu::KernelCompiler> make_pipeline_compiler(const LogicalDevice& device);

}  // namespace headrace::vulkan
