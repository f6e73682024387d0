#include "cuda/launch/work.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "cuda/driver/streams.h"
#include "cuda/memory/pinned.h"
#include "ir/reference.h"

namespace headrace::cuda {

bool Work::keep(const std::shared_ptr<const void>& object) {
  return kept_.try_emplace(object.get(), object).second;
}

void* Work::status_for(const gpu::Sequence& sequence, std::shared_ptr<void>& spare) {
  if (sequence.sites->empty()) return nullptr;
  const auto found =
      std::find_if(reports_.rbegin(), reports_.rend(),
                   [&](const IndexReport& report) { return report.sites == sequence.sites; });
  if (found != reports_.rend()) return found->status.get();
  if (spare.use_count() != 1) spare = allocate_pinned(gpu_, sizeof(IndexStatus));
  const auto status = std::static_pointer_cast<IndexStatus>(spare);
  *status = {};
  reports_.push_back({sequence.sites, status});
  return status.get();
}

void Work::raise_bad_index() {
  const std::scoped_lock lock(mutex_);
  const auto failed = std::ranges::find_if(
      reports_, [](const IndexReport& report) { return report.status->site != 0; });
  if (failed == reports_.end()) return;
  const IndexStatus status = *failed->status;
  if (!end_) {
    for (const IndexReport& report : reports_) *report.status = {};
  }
  const gpu::PlannedSite& site = failed->sites->at(status.site - 1);
  ir::index_out_of_range(site.origin, status.index, site.extent);
}

void Work::seal(const StreamInfo& stream) {
  capture_id_ = stream.capture_id;
  Owned<CUevent>& end = stream.captured_graph != nullptr ? captured_end_ : end_;
  end = gpu_.make_event();
  check(driver().cuEventRecord(end.get(), stream.handle), "mark the end of a run");
}

bool Work::has_ended() const {
  const Gpu::Scope scope(gpu_);
  return end_ && driver().cuEventQuery(end_.get()) != CUDA_ERROR_NOT_READY;
}

bool Work::is_done() {
  if (!has_ended()) return false;
  release_memory();
  return true;
}

void Work::wait() {
  {
    const Gpu::Scope scope(gpu_);
    if (end_) check(driver().cuEventSynchronize(end_.get()), "run the model");
  }
  if (end_) release_memory();
  raise_bad_index();
}

void Work::drain() noexcept {
  gpu_.clean_up([this] { driver().cuEventSynchronize(end_.get()); });
  release_memory();
}

void Work::order_before(Stream stream) {
  const Gpu::Scope scope(gpu_);
  const StreamInfo later = inspect_stream(gpu_, stream);
  if (later.capture_id == capture_id_) {
    check(driver().cuStreamWaitEvent(stream, (end_ ? end_ : captured_end_).get(), 0),
          "order two streams");
  } else if (end_) {  // A graph cannot wait for what lies outside it.
    check(driver().cuEventSynchronize(end_.get()), "run the model");
  }
}

void Work::release_memory() {
  decltype(kept_) released;  // The caller's deleters run after the lock is released.
  const std::scoped_lock lock(mutex_);
  released.swap(kept_);
}

}  // namespace headrace::cuda
