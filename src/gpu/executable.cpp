#include "gpu/executable.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <limits>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"
#include "gpu/launch_order.h"

namespace headrace::gpu {
namespace {

int64_t value_of(const Word& size, const Sequence& sequence) {
  return size.fixed + sequence.sizes[size.size];
}

Key new_identity() {
  static std::atomic<uint64_t> count = 0;
  return key_of(++count);
}

}  // namespace

GpuExecutable::GpuExecutable(const ir::Program& program, const ModelResources& model,
                             const Toolchain& toolchain, const plan::CostModel& costs,
                             ChoiceOverrides overrides)
    : program_(program),
      costs_(costs),
      loader_(program, model),
      variants_(program, toolchain, loader_, std::move(overrides)) {}

std::unique_ptr<plan::Prepared> GpuExecutable::prepare(const plan::Plan& plan) const {
  return sequence_of(plan, plan::Haste::none);
}

std::unique_ptr<plan::Prepared> GpuExecutable::prepare_with_stand_bys(
    const plan::Plan& plan) const {
  return sequence_of(plan, plan::Haste::stand_by);
}

std::unique_ptr<Sequence> GpuExecutable::sequence_of(const plan::Plan& plan,
                                                     plan::Haste haste) const {
  // Before the sizes are evaluated, since loading a variant may add to them.
  auto [variants, awaited] = variants_.select(plan, haste);
  auto sequence = std::make_unique<Sequence>();
  sequence->awaited = std::move(awaited);
  sequence->sizes = loader_.evaluate_sizes(plan.symbols);
  add_launches(plan, variants, *sequence);
  sequence->offsets.resize(plan.buffers.size());
  std::ranges::transform(plan.buffers, sequence->offsets.begin(), &plan::BufferPlacement::offset);
  for (const ir::Buffer& buffer : program_.buffers) {
    if (buffer.kind == ir::Buffer::Kind::input) sequence->inputs_read.push_back(buffer.slot);
  }
  sequence->weights = loader_.weights();
  sequence->code = loader_.code();
  sequence->identity = new_identity();
  sequence->kernels = key_of_kernels(*sequence);
  sequence->step_count = plan.steps.size();
  sequence->slice_ends = cut_into_slices(plan, *sequence);
  sequence->hides_launches = hides_launches(program_, plan, *sequence, costs_);
  sequence->arena_bytes = plan.arena_bytes;
  return sequence;
}

// With their positions, their index sites and their workspace, of which each lane has its own part.
void GpuExecutable::add_launches(const plan::Plan& plan,
                                 const std::vector<const LoadedVariant*>& variants,
                                 Sequence& sequence) const {
  // Each lane's size, one place on; then their running sum.
  std::array<size_t, plan::kMostLanes + 1> lane_starts{};
  for (size_t i = 0; i < variants.size(); ++i) {
    size_t& most = lane_starts.at(plan.steps[i].lane + 1);
    for (const LoadedRecipe& loaded : *variants[i]) {
      const auto bytes = static_cast<size_t>(value_of(loaded.workspace_bytes, sequence));
      most = std::max(most, round_up(bytes, plan::kArenaAlignment));
    }
  }
  std::partial_sum(lane_starts.begin(), lane_starts.end(), lane_starts.begin());
  sequence.workspace_bytes = lane_starts.back();

  PlannedSites sites;
  LaunchOrder order(plan);
  sequence.launches.reserve(variants.size());
  sequence.positions.reserve(variants.size());
  for (int i = 0; i < std::ssize(variants); ++i) {
    order.begin_step();
    for (const LoadedRecipe& loaded : *variants[i]) {
      const int64_t blocks = value_of(loaded.blocks, sequence);
      if (blocks == 0) continue;
      if (blocks > std::numeric_limits<int>::max()) {
        fail(ErrorKind::out_of_memory, "{} needs {} blocks, more than a GPU can launch",
             program_.steps[plan.steps[i].step].core.origin(), blocks);
      }
      sequence.launches.push_back({.kernel = &loaded.kernel,
                                   .blocks = static_cast<unsigned>(blocks),
                                   .first_site = std::ssize(sites) + 1,
                                   .workspace_offset = lane_starts.at(plan.steps[i].lane)});
      sequence.positions.push_back(order.add_launch());
      for (const LoadedSite& site : loaded.sites)
        sites.push_back({site.origin, value_of(site.extent, sequence)});
    }
  }
  sequence.sites = std::make_shared<PlannedSites>(std::move(sites));
}

}  // namespace headrace::gpu
