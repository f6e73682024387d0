#pragma once

#include <cstddef>

#include "gpu/call_work.h"
#include "vulkan/gpu.h"

namespace headrace::vulkan {

/// What one call has put on the device's queue.
class Work final : public gpu::CallWork {
 public:
  explicit Work(const Gpu& gpu) : gpu_(gpu) {}

  void raise_bad_index() { raise_first_report(/*clears_reports=*/false); }

  /// The work ends with that submission.
  void seal(Ticket end) { end_ = end; }

  void wait() override;
  void order_before(Stream stream) override;
  bool has_ended() const override;
  void drain() noexcept override;

 private:
  gpu::SharedMemory allocate_status(size_t bytes) const override;
  void await_end() const;

  const Gpu& gpu_;
  Ticket end_ = 0;
};

}  // namespace headrace::vulkan
