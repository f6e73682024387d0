#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "headrace/tensor.h"

namespace headrace::gpu {

/// Host tensors that travel to or from one stretch of GPU memory, by way of memory that both can
/// reach.
class HostBundle {
 public:
  /// One slice crosses the bus while the next is being staged. A ring of them serves a copy of any
  /// size.
  static constexpr size_t kSliceBytes = size_t{2} << 20;
  static constexpr size_t kRingSlices = 8;

  struct Item {
    Tensor tensor;
    size_t offset;  ///< In the stretch.
  };

  HostBundle() = default;
  explicit HostBundle(const Tensor& tensor) { add(tensor); }

  /// Returns the tensor's offset in the stretch.
  size_t add(const Tensor& tensor);

  const std::vector<Item>& items() const { return items_; }
  bool empty() const { return items_.empty(); }
  /// With the padding after the last tensor, and without.
  size_t padded_bytes() const { return padded_bytes_; }
  size_t bytes() const { return items_.back().offset + items_.back().tensor.byte_count(); }
  bool is_large() const { return padded_bytes_ > kSliceBytes; }

  // Between the tensors and `slice`, which stands for the stretch from `begin` on.
  void pack(size_t begin, std::span<std::byte> slice) const;
  void unpack(size_t begin, std::span<const std::byte> slice) const;

 private:
  template <class Copy>
  void for_each_piece(size_t begin, size_t end, const Copy& copy) const;

  std::vector<Item> items_;
  size_t padded_bytes_ = 0;
};

}  // namespace headrace::gpu
