#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <string>
#include <type_traits>
#include <vector>

#include "cuda/driver.h"
#include "cuda/recipe.h"
#include "headrace/system.h"

namespace headrace::cuda {

/// Owns a driver object, and destroys it in its GPU's context. Failures to do so are dropped: they
/// mean that the driver is already gone, and the object with it.
template <class Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

/// The process-wide state of one GPU, in its primary context. Made once and never destroyed.
class Gpu {
 public:
  static Gpu& at(int index);
  static SystemInfo::Gpu describe(int index);

  /// Makes the GPU's context current, and lets this thread use it while others capture graphs.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    const Driver& api_;
    CUstreamCaptureMode capture_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

  enum class Lifetime : uint8_t {
    model,  ///< Goes back to the driver when freed.
    call,   ///< Some is kept when freed, so that the next call's outputs cost no allocation.
  };

  Device device() const { return Device::cuda(index_); }
  const Architecture& architecture() const { return architecture_; }

  /// Free it only once the work that uses it has finished.
  std::shared_ptr<void> allocate(size_t bytes, Lifetime lifetime) const;

  /// Copies between any two addresses, and waits.
  void copy(void* target, const void* source, size_t bytes) const;

  /// A few bytes of host memory that kernels can write.
  std::shared_ptr<void> allocate_mailbox();
  static constexpr size_t kMailboxBytes = 64;

  /// One that does not synchronise with the default stream.
  Owned<CUstream> make_stream() const;

  /// `destroy` must not throw.
  template <class Object, class Destroy>
  std::shared_ptr<Object> own(Object* object, Destroy destroy) const {
    return {object, [this, destroy](Object* owned) noexcept {
              try {
                const Scope scope(*this);
                destroy(owned);
              } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): see `Owned`.
              }
            }};
  }

 private:
  explicit Gpu(int index);

  int index_;
  Architecture architecture_;
  CUcontext context_ = nullptr;
  Owned<CUstream> allocation_stream_;
  Owned<CUstream> copy_stream_;
  CUmemoryPool model_pool_ = nullptr;
  CUmemoryPool call_pool_ = nullptr;
  std::mutex mutex_;
  std::vector<void*>
      free_mailboxes_;  ///< Kept, because freeing pinned memory waits for the whole GPU.
};

inline CUdeviceptr device_pointer(const void* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

}  // namespace headrace::cuda
