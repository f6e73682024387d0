// Vulkan's generators, one for each family of kernels.
#pragma once

#include <memory>

#include "gpu/generator.h"
#include "vulkan/features.h"

namespace headrace::vulkan {

struct GeneratorOptions {
  Features features;
  bool deterministic = false;
};

/// `step` outlives the result. Throws if it computes in a type that the device lacks.
std::unique_ptr<gpu::Generator> make_generator(const ir::Step& step,
                                               const GeneratorOptions& options);

}  // namespace headrace::vulkan
