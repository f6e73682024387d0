// The options that a Session does not offer, for tests and tuning.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>

#include "gpu/executable.h"

namespace headrace::cuda {

struct BackendOptions {
  int device = 0;
  bool use_tf32 = true;
  bool deterministic = false;
  size_t memory_limit = 0;
  int lanes = plan::kMostLanes;
  std::optional<std::filesystem::path> cache_folder = std::nullopt;
  /// Runs the kernels of an older GPU, so that one machine can test them all. 0: the GPU's own.
  int as_compute_capability = 0;
  gpu::ChoiceOverrides overrides = {};
};

std::unique_ptr<plan::Backend> make_backend(const BackendOptions& options);

}  // namespace headrace::cuda
