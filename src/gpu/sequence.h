#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/key.h"
#include "gpu/compilation.h"
#include "gpu/kernel.h"
#include "plan/backend.h"

namespace headrace::gpu {

/// A kernel with the sizes of one Plan.
struct KernelLaunch {
  const Kernel* kernel = nullptr;
  unsigned blocks = 0;
  int64_t first_site = 0;
  size_t workspace_offset = 0;
};

/// Where a launch stands among the others.
struct LaunchPosition {
  int step = 0;            ///< Of the Plan.
  int previous = -1;       ///< The launch before it on its lane.
  std::vector<int> waits;  ///< The launches of other lanes that it follows.
};

/// In nanoseconds of the GPU's clock, as the kernels note them.
struct LaunchTime {
  int64_t start = 0;
  int64_t end = 0;
};

/// An `IndexSite` with the sizes of one Plan.
struct PlannedSite {
  std::string origin;
  int64_t extent;
};

using PlannedSites = std::vector<PlannedSite>;  ///< Site `n` reports as `n + 1`.

/// The launches of one Plan. Its Executable, which has the kernels, outlives it.
struct Sequence final : plan::Prepared {
  bool can_be_bettered(plan::Haste haste) const override;

  /// Sets `words` to those of a launch's parameter.
  void fill(size_t index, Bases bases, std::vector<int64_t>& words) const;

  /// A step starts when those that it follows have ended, so the times of a lane add up although
  /// a kernel may start early.
  std::vector<plan::StepTime> step_times(std::span<const LaunchTime> times) const;

  std::vector<int64_t> sizes;   ///< Those that a `Word` can name.
  std::vector<size_t> offsets;  ///< Of each buffer in the arena.
  std::vector<KernelLaunch> launches;
  std::vector<LaunchPosition> positions;  ///< One for each launch.
  size_t step_count = 0;
  /// Cuts a long sequence into a few milliseconds each. Empty for a short one.
  std::vector<size_t> slice_ends;
  std::shared_ptr<const PlannedSites> sites;
  // Pending work keeps these two, as it may outlast the Executable; in a caller's graph, the model.
  std::shared_ptr<const void> weights;
  std::shared_ptr<const void> code;
  /// The kernels in whose place it has stand-bys.
  std::vector<std::shared_ptr<Compilation>> awaited;
  std::vector<int> inputs_read;
  size_t arena_bytes = 0;
  size_t workspace_bytes = 0;
  bool hides_launches = false;  ///< Whether its kernels take the GPU longer than the host.
  Key identity;                 ///< Never reused, as an address could be.
  Key kernels;  ///< Of the kernels and their order alone, which other Plans may share.
};

}  // namespace headrace::gpu
