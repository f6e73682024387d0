#include "vulkan/memory/free_ranges.h"

#include <algorithm>
#include <iterator>

namespace headrace::vulkan {

std::optional<size_t> FreeRanges::take(size_t bytes) {
  const auto found =
      std::ranges::find_if(sizes_, [&](const auto& range) { return range.second >= bytes; });
  if (found == sizes_.end()) return std::nullopt;
  const auto [offset, size] = *found;
  if (size > bytes) sizes_.emplace(offset + bytes, size - bytes);
  sizes_.erase(found);
  return offset;
}

void FreeRanges::give_back(size_t offset, size_t bytes) {
  const auto absorb_next = [&](auto range) {
    const auto next = std::next(range);
    if (next == sizes_.end() || range->first + range->second != next->first) return;
    range->second += next->second;
    sizes_.erase(next);
  };
  const auto added = sizes_.emplace(offset, bytes).first;
  absorb_next(added);
  if (added != sizes_.begin()) absorb_next(std::prev(added));
}

}  // namespace headrace::vulkan
