#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "gpu/context_pool.h"
#include "gpu/sequence.h"

namespace headrace::gpu {

/// What one call has given a GPU: the memory that it uses, and what it has to report. A back end
/// adds how it ends. The call alone uses it until it returns; then any thread may, as a completion.
class CallWork : public PendingWork {
 public:
  /// Returns whether `object` was not kept already.
  bool keep(const std::shared_ptr<const void>& object);

  /// Keeps what the kernels use, and sets the base at which they report a bad index.
  void add_run(const Sequence& sequence, Context& context);

  bool is_done() final;
  void release_memory() final;

 protected:
  virtual SharedMemory allocate_status(size_t bytes) const = 0;

  /// Throws the first bad index that finished kernels have reported.
  void raise_first_report(bool clears_reports);

 private:
  /// As `Status` in the kernels. Those that lack 64-bit atomics write the low half of `site`.
  struct IndexStatus {
    int64_t site;
    int64_t index;
  };
  struct IndexReport {
    std::shared_ptr<const PlannedSites> sites;
    SharedMemory memory;

    IndexStatus& status() const { return *static_cast<IndexStatus*>(memory.host.get()); }
  };

  Address status_for(const Sequence& sequence, SharedMemory& spare);

  std::mutex mutex_;
  std::unordered_map<const void*, std::shared_ptr<const void>> kept_;
  std::vector<IndexReport> reports_;
};

}  // namespace headrace::gpu
