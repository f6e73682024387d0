// shaderc, opened when first needed. It needs no GPU.
#pragma once

#include <string>

#include "base/key.h"
#include "gpu/kernel_header.h"
#include "gpu/recipe.h"
#include "headrace/system.h"

namespace headrace::vulkan {

/// Throws if none is found.
SystemInfo::Library describe_shader_compiler();

/// Older ones do not know GL_KHR_cooperative_matrix.
bool compiles_cooperative_matrices();

/// From GLSL to SPIR-V 1.5.
std::string compile_shader(const gpu::Recipe& recipe);

/// Covers all that the result of `compile_shader` depends on.
Key key_of_shader(const gpu::Recipe& recipe);

gpu::KernelHeaders kernel_headers();

}  // namespace headrace::vulkan
