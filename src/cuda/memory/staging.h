// Pageable host memory reaches the GPU through pinned blocks. Left to the driver, such a copy would
// make the host wait for the stream, and could not be captured.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "cuda/driver/gpu.h"
#include "gpu/routes.h"

namespace headrace::cuda {

using gpu::Residence;

/// Throws if `tensor` is not in the kind of memory that it claims, which a kernel would find out by
/// ruining the context.
Residence residence_of(const Gpu& gpu, const Tensor& tensor);

/// One journey of a bundle. Use it in the GPU's context, and keep it until its work is done.
class Staging {
 public:
  explicit Staging(gpu::HostBundle bundle) : bundle_(std::move(bundle)) {}
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  /// What the caller of a copy can put up with.
  enum class Patience : uint8_t { captured, enqueues, waits };

  /// Reads each tensor now; or, if the stream is captured or has yet to write it, in its order.
  void upload(const Gpu& gpu, CUdeviceptr target, CUstream stream, Patience patience);

  /// Whether a caller that waits in any case had better use the next method than the three after.
  bool is_large() const { return bundle_.is_large(); }
  /// Waits for the stream, and writes the tensors.
  void download_and_deliver(const Gpu& gpu, CUdeviceptr source, CUstream stream);

  /// Fetches the stretch, after which one of the next two must write it to the tensors.
  void download(const Gpu& gpu, CUdeviceptr source, CUstream stream);
  void deliver() const;
  void deliver_in_order(CUstream stream);

 private:
  std::byte* staged(size_t offset) const { return static_cast<std::byte*>(block_.get()) + offset; }
  // These two return whether any tensor is deferred.
  bool defer_all();
  bool defer_undelivered();
  void gather(bool deferred) const;

  gpu::HostBundle bundle_;
  /// For each tensor, whether it is read in the stream's order, and not at once.
  std::vector<bool> is_deferred_ = std::vector<bool>(bundle_.items().size());
  std::shared_ptr<void> block_;
  bool is_listed_ = false;
};

}  // namespace headrace::cuda
