#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "base/key.h"
#include "cuda/launch.h"
#include "plan/backend.h"

namespace headrace::cuda {

/// The launches of one Plan.
struct Sequence final : plan::Prepared {
  struct Site {
    std::string origin;
    int64_t extent;
  };

  std::vector<Launch> launches;
  std::vector<int> steps;   ///< The step of the Program that each launch belongs to.
  std::vector<Site> sites;  ///< Site `n` reports as `n + 1`.
  std::vector<int> inputs_read;
  size_t arena_bytes = 0;  ///< The Plan's, then the workspace.
  bool overlaps = false;   ///< Whether each kernel may start while the one before it runs.
  Key identity;            ///< Never reused, as an address could be.
  Key kernels;             ///< Of the kernels alone, which other Plans may share.
  mutable std::atomic<int64_t> runs = 0;
};

}  // namespace headrace::cuda
