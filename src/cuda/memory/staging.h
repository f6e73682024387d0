// Pageable host memory reaches the GPU through pinned blocks. Left to the driver, such a copy would
// make the host wait for the stream, and could not be captured.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "cuda/driver/gpu.h"

namespace headrace::cuda {

enum class Residence : uint8_t { device, pinned, pageable };

/// Throws if `tensor` is not in the kind of memory that it claims, which a kernel would find out by
/// ruining the context.
Residence residence_of(const Gpu& gpu, const Tensor& tensor);

/// Host tensors that travel to or from one stretch of GPU memory. Use it in the GPU's context, and
/// keep it until its work is done.
class Staging {
 public:
  Staging() = default;
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  /// Returns the tensor's offset in the stretch.
  size_t add(const Tensor& tensor);
  size_t bytes() const { return bytes_; }

  /// What the caller of a copy can put up with.
  enum class Patience : uint8_t { captured, enqueues, waits };

  /// Reads each tensor now; or, if the stream is captured or has yet to write it, in its order.
  void upload(const Gpu& gpu, CUdeviceptr target, CUstream stream, Patience patience);

  /// Whether a caller that waits in any case had better use the next method than the three after.
  bool is_large() const;
  /// Waits for the stream, and writes the tensors.
  void download_and_deliver(const Gpu& gpu, CUdeviceptr source, CUstream stream);

  /// Fetches the stretch, after which one of the next two must write it to the tensors.
  void download(const Gpu& gpu, CUdeviceptr source, CUstream stream);
  void deliver() const;
  void deliver_in_order(CUstream stream);

 private:
  struct StagedTensor {
    Tensor tensor;
    size_t offset;
    bool is_deferred = false;  ///< Read in the stream's order, and not at once.
  };

  std::byte* staged(size_t offset) const { return static_cast<std::byte*>(block_.get()) + offset; }
  // These two return whether any tensor is deferred.
  bool defer_all();
  bool defer_undelivered();
  void gather(bool deferred) const;
  size_t end() const { return tensors_.back().offset + tensors_.back().tensor.byte_count(); }

  enum class Direction : uint8_t { from_tensors, to_tensors };
  /// Between `pinned` and the part of the tensors that the stretch has from `begin` to `end`.
  void copy_slice(size_t begin, size_t end, std::byte* pinned, Direction direction) const;

  std::vector<StagedTensor> tensors_;
  size_t bytes_ = 0;
  std::shared_ptr<void> block_;
  bool is_listed_ = false;
};

}  // namespace headrace::cuda
