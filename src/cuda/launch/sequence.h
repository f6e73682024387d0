#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/key.h"
#include "cuda/launch/launch.h"
#include "plan/backend.h"

namespace headrace::cuda {

/// In nanoseconds of the GPU's clock, as kernels/prelude.cuh notes them.
struct LaunchTime {
  int64_t start = 0;
  int64_t end = 0;
};

/// The launches of one Plan. Its Executable, which has the kernels, outlives it.
struct Sequence final : plan::Prepared {
  struct Site {
    std::string origin;
    int64_t extent;
  };
  using Sites = std::vector<Site>;  ///< Site `n` reports as `n + 1`.

  /// Where a launch stands among the others.
  struct Position {
    int step = 0;       ///< Of the Plan.
    int previous = -1;  ///< The launch before it on its lane.
    std::vector<int> waits;
  };

  /// Sets `words` to those of a launch's parameter.
  void fill(size_t index, Bases bases, std::vector<int64_t>& words) const;

  /// Launches `[begin, end)` one after another, whatever their lanes.
  void launch(size_t begin, size_t end, Bases bases, CUstream stream) const;

  /// A step starts when those that it follows have ended, so the times of a lane add up although
  /// its kernels overlap.
  std::vector<plan::StepTime> step_times(std::span<const LaunchTime> times) const;

  std::vector<int64_t> sizes;   ///< Those that a `Word` can name.
  std::vector<size_t> offsets;  ///< Of each buffer in the arena.
  std::vector<Launch> launches;
  std::vector<Position> positions;  ///< One for each launch.
  size_t step_count = 0;
  /// Cuts a long sequence into a few milliseconds each. Empty for a short one.
  std::vector<size_t> slice_ends;
  std::shared_ptr<const Sites> sites;
  std::vector<int> inputs_read;
  size_t arena_bytes = 0;
  size_t workspace_bytes = 0;
  bool overlaps = false;        ///< Whether each kernel may start while the one before it runs.
  bool hides_launches = false;  ///< Whether its kernels take the GPU longer than the host.
  Key identity;                 ///< Never reused, as an address could be.
  Key kernels;  ///< Of the kernels and their order alone, which other Plans may share.
};

}  // namespace headrace::cuda
