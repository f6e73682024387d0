// Whether this machine has what the back end needs: a loader, a driver, a device with the required
// features, and a shader compiler.
#pragma once

#include <optional>
#include <string>

#include "headrace/system.h"
#include "vulkan/gpu.h"

namespace headrace::vulkan {

/// Throws what is missing.
Gpu& usable_gpu(int index);

/// Those of the device that the shader compiler knows too.
Features usable_features(const PhysicalDevice& device);

/// Fills in the devices and libraries found, or why Vulkan cannot be used.
void describe_system(SystemInfo& info);

/// Empty if the machine has no graphics card. Otherwise why device 0 is not a usable one, which is
/// empty if it is. On a machine with no GPU at all, it loads no driver.
std::optional<std::string> problem_of_discrete_gpu();

}  // namespace headrace::vulkan
