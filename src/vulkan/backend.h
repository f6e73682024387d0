#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

#include "gpu/executable.h"
#include "vulkan/features.h"

namespace headrace::vulkan {

struct BackendOptions {
  int device = 0;
  bool deterministic = false;
  size_t memory_limit = 0;
  int lanes = plan::kMostLanes;
  std::optional<std::filesystem::path> cache_folder = std::nullopt;

  // A Session offers none of the rest, which are for tests and tuning.

  /// Takes features away, so that one device can run the kernels of lesser ones.
  std::function<void(Features&)> restrict_features = nullptr;
  gpu::ChoiceOverrides overrides = {};
};

/// Throws why Vulkan cannot be used, also in a build without it.
std::unique_ptr<plan::Backend> make_backend(const BackendOptions& options);

}  // namespace headrace::vulkan
