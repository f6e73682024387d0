#include "gpu/call_work.h"

#include <algorithm>

#include "ir/reference.h"

namespace headrace::gpu {

bool CallWork::keep(const std::shared_ptr<const void>& object) {
  return kept_.try_emplace(object.get(), object).second;
}

void CallWork::add_run(const Sequence& sequence, Context& context) {
  keep(sequence.weights);
  keep(sequence.code);
  keep(context.arena.memory());
  keep(context.workspace.memory());
  context.bases[Base::kStatus] = status_for(sequence, context.status);
}

// `spare` is used if no other work has it, since a replay whose addresses stay needs no patching.
Address CallWork::status_for(const Sequence& sequence, SharedMemory& spare) {
  if (sequence.sites->empty()) return 0;
  const auto found =
      std::find_if(reports_.rbegin(), reports_.rend(),
                   [&](const IndexReport& report) { return report.sites == sequence.sites; });
  if (found != reports_.rend()) return found->memory.address;
  if (spare.host.use_count() != 1) spare = allocate_status(sizeof(IndexStatus));
  reports_.push_back({sequence.sites, spare});
  reports_.back().status() = {};
  return spare.address;
}

void CallWork::raise_first_report(bool clears_reports) {
  const std::scoped_lock lock(mutex_);
  const auto failed = std::ranges::find_if(
      reports_, [](const IndexReport& report) { return report.status().site != 0; });
  if (failed == reports_.end()) return;
  const IndexStatus status = failed->status();
  if (clears_reports) {
    for (const IndexReport& report : reports_) report.status() = {};
  }
  const PlannedSite& site = failed->sites->at(status.site - 1);
  ir::index_out_of_range(site.origin, status.index, site.extent);
}

bool CallWork::is_done() {
  if (!has_ended()) return false;
  release_memory();
  return true;
}

void CallWork::release_memory() {
  decltype(kept_) released;  // The caller's deleters run after the lock is released.
  const std::scoped_lock lock(mutex_);
  released.swap(kept_);
}

}  // namespace headrace::gpu
