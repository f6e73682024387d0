// All that the shared layer asks of a GPU. Each GPU back end implements it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "plan/backend.h"

namespace headrace::gpu {

/// In the GPU's memory, as a kernel is handed it.
using Address = uint64_t;

inline Address address_of(const void* memory) { return reinterpret_cast<Address>(memory); }

/// Host memory that kernels reach too.
struct SharedMemory {
  std::shared_ptr<void> host;
  Address address = 0;
};

/// What decides whether one piece of work is ordered after another.
struct StreamIdentity {
  Stream handle = nullptr;  ///< It may dangle once the call that gave it has returned.
  uint64_t id = 0;          ///< Unlike a handle, never reused. Not known while capturing.
  /// The default stream, or one of ours, whose calls go behind it.
  bool follows_default = false;
  uint64_t capture_id = 0;  ///< 0 unless the stream's work is going into the caller's graph.
};

/// One GPU. It outlives every model and tensor, and any thread may use it.
/// An allocation that does not fit throws an `out_of_memory` error.
class Accelerator : public plan::Interface {
 public:
  virtual Device device() const = 0;

  /// Memory that only headrace uses. Freeing it waits for nothing, so its work must have finished.
  virtual std::shared_ptr<void> allocate_private(size_t bytes) const = 0;

  /// Memory for a caller, who may drop it with work pending. Freeing it waits for the whole GPU.
  virtual std::shared_ptr<void> allocate_public(size_t bytes) const = 0;

  // These two need follow no other work, and wait.
  virtual void upload(void* target, const Tensor& source) const = 0;
  virtual void download(const Tensor& target, const void* source) const = 0;
};

}  // namespace headrace::gpu
