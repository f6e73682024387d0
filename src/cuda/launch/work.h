#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/driver/streams.h"
#include "gpu/call_work.h"

namespace headrace::cuda {

/// What one call has put on a stream.
class Work final : public gpu::CallWork {
 public:
  explicit Work(const Gpu& gpu) : gpu_(gpu) {}

  /// Captured work may run again, so its reports are then cleared.
  void raise_bad_index() { raise_first_report(/*clears_reports=*/!end_); }

  /// The work ends here on `stream`.
  void seal(const StreamInfo& stream);

  void wait() override;
  void order_before(Stream stream) override;
  bool has_ended() const override;
  void drain() noexcept override;

 private:
  gpu::SharedMemory allocate_status(size_t bytes) const override;

  const Gpu& gpu_;
  Owned<CUevent> end_;  ///< Of work that is not captured.
  Owned<CUevent> captured_end_;
  uint64_t capture_id_ = 0;
};

}  // namespace headrace::cuda
