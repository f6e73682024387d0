#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "cuda/driver/streams.h"
#include "gpu/context_pool.h"
#include "gpu/sequence.h"

namespace headrace::cuda {

/// What one call has put on a stream: the memory that it uses, and what it has to report.
/// The call alone uses it until it is sealed; then any thread may use it as a completion.
class Work final : public gpu::PendingWork {
 public:
  explicit Work(const Gpu& gpu) : gpu_(gpu) {}

  /// Returns whether `object` was not kept already.
  bool keep(const std::shared_ptr<const void>& object);

  /// Where the kernels of `sequence` report a bad index. `spare` is used if no other work has it,
  /// since a graph whose addresses stay needs no patching.
  void* status_for(const gpu::Sequence& sequence, std::shared_ptr<void>& spare);

  /// Throws the first bad index that finished kernels have reported. Captured work may run again,
  /// so its reports are then cleared.
  void raise_bad_index();

  /// The work ends here on `stream`.
  void seal(const StreamInfo& stream);

  bool is_done() override;
  void wait() override;
  void order_before(Stream stream) override;
  bool has_ended() const override;
  void release_memory() override;
  void drain() noexcept override;

 private:
  /// As `Status` in kernels/ops.cuh.
  struct IndexStatus {
    int64_t site;
    int64_t index;
  };
  struct IndexReport {
    std::shared_ptr<const gpu::PlannedSites> sites;
    std::shared_ptr<IndexStatus> status;
  };

  const Gpu& gpu_;
  Owned<CUevent> end_;  ///< Of work that is not captured.
  Owned<CUevent> captured_end_;
  uint64_t capture_id_ = 0;
  std::mutex mutex_;
  std::unordered_map<const void*, std::shared_ptr<const void>> kept_;
  std::vector<IndexReport> reports_;
};

}  // namespace headrace::cuda
