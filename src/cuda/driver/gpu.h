#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>

#include "base/process.h"
#include "cuda/driver/driver.h"
#include "gpu/accelerator.h"
#include "gpu/recipe.h"
#include "headrace/system.h"

namespace headrace::cuda {

/// Owns a driver object, and destroys it in its GPU's context. Failures to do so are dropped: they
/// mean that the driver is already gone, and the object with it.
template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// The process-wide state of one GPU, in its primary context. Made once and never destroyed.
class Gpu final : public gpu::Accelerator {
 public:
  static Gpu& at(int index);
  static SystemInfo::Gpu describe(int index);

  /// Makes the GPU's context current, and lets this thread use it while graphs are being captured.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    ExitGate::Pass pass_;
    const Driver& api_;
    CUstreamCaptureMode capture_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

  Device device() const override { return Device::cuda(index_); }
  const gpu::Architecture& architecture() const { return architecture_; }
  CUcontext context() const { return context_; }

  std::shared_ptr<void> allocate_private(size_t bytes) const override;
  std::shared_ptr<void> allocate_public(size_t bytes) const override;
  void upload(void* target, const Tensor& source) const override {
    copy(target, source.data(), source.byte_count());
  }
  void download(const Tensor& target, const void* source) const override {
    copy(target.data(), source, target.byte_count());
  }

  /// Between any two addresses, after no other work. It waits.
  void copy(void* target, const void* source, size_t bytes) const;

  /// One that does not synchronise with the default stream.
  Owned<CUstream> make_stream() const;
  Owned<CUevent> make_event() const;

  /// Throws if an illegal address or the like has left the context unusable.
  void check_health() const;

  /// `destroy` must not throw.
  template <class Object, class Destroy>
  std::shared_ptr<Object> own(Object* object, Destroy destroy) const {
    return {object, [this, destroy](Object* owned) noexcept { clean_up([&] { destroy(owned); }); }};
  }

  /// Calls `release` in the GPU's context, unless that is gone or going.
  template <class Release>
  void clean_up(const Release& release) const noexcept {
    if (is_exiting() || driver_gate().is_closed()) return;
    try {
      const Scope scope(*this);
      release();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): see `Owned`.
    }
  }

 private:
  explicit Gpu(int index);

  int index_;
  gpu::Architecture architecture_;
  CUcontext context_ = nullptr;
  Owned<CUstream> allocation_stream_;
  Owned<CUstream> copy_stream_;
  CUmemoryPool pool_ = nullptr;
};

inline CUdeviceptr device_pointer(const void* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

inline void* as_address(CUdeviceptr pointer) {
  return reinterpret_cast<void*>(pointer);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace headrace::cuda
