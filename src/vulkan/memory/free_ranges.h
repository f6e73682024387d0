#pragma once

#include <cstddef>
#include <map>
#include <optional>

namespace headrace::vulkan {

/// The unused parts of a block of memory. Neighbours are merged.
class FreeRanges {
 public:
  explicit FreeRanges(size_t bytes) : bytes_(bytes), sizes_{{0, bytes}} {}

  /// The offset of the first range with that much room.
  std::optional<size_t> take(size_t bytes);
  void give_back(size_t offset, size_t bytes);
  bool is_all_free() const { return !sizes_.empty() && sizes_.begin()->second == bytes_; }

 private:
  size_t bytes_;
  std::map<size_t, size_t> sizes_;  ///< By offset.
};

}  // namespace headrace::vulkan
