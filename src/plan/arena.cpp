#include "plan/arena.h"

#include <algorithm>
#include <functional>
#include <map>
#include <memory_resource>
#include <numeric>
#include <set>
#include <utility>

#include "base/memory.h"
#include "plan/lifetimes.h"

namespace headrace::plan {
namespace {

/// The room that each lifetime takes in the arena.
using Rooms = std::vector<BufferPlacement>;

size_t room_bytes(const Lifetime& life) { return round_up(life.bytes, kArenaAlignment); }

template <class Key>
std::vector<int> order_by(const std::vector<Lifetime>& lifetimes, const Key& key) {
  std::vector<int> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int i) { return key(lifetimes[i]); });
  return order;
}

std::vector<int> largest_first(const std::vector<Lifetime>& lifetimes) {
  return order_by(lifetimes,
                  [](const Lifetime& life) { return -static_cast<int64_t>(life.bytes); });
}

/// `taken` is in order of offsets.
BufferPlacement lowest_free_room(size_t bytes, const std::vector<BufferPlacement>& taken) {
  BufferPlacement room{0, bytes};
  for (const BufferPlacement& other : taken) {
    if (room.offset + room.bytes <= other.offset) break;
    room.offset = std::max(room.offset, other.offset + other.bytes);
  }
  return room;
}

/// Packs tightest, but at each step looks at every pair of live buffers.
Rooms place_by_size(const std::vector<Lifetime>& lifetimes, size_t steps) {
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::vector<std::pmr::vector<BufferPlacement>> taken_at_step(steps, &memory);
  Rooms rooms(lifetimes.size());
  std::vector<BufferPlacement> taken;
  for (const int index : largest_first(lifetimes)) {
    const Lifetime& life = lifetimes[index];
    taken.clear();
    for (int i = life.first; i <= life.last; ++i)
      taken.insert(taken.end(), taken_at_step[i].begin(), taken_at_step[i].end());
    std::ranges::sort(taken, {}, &BufferPlacement::offset);
    rooms[index] = lowest_free_room(room_bytes(life), taken);
    for (int i = life.first; i <= life.last; ++i) taken_at_step[i].push_back(rooms[index]);
  }
  return rooms;
}

bool is_cheap_to_place_by_size(const std::vector<Lifetime>& lifetimes, size_t steps) {
  constexpr int64_t kMostPairsPerStep = 256, kPairsAlwaysAllowed = 50'000;
  std::vector<int64_t> change(steps + 1);
  for (const Lifetime& life : lifetimes) {
    ++change[life.first];
    --change[life.last + 1];
  }
  int64_t live = 0, pairs = 0;
  for (const int64_t difference : change) {
    live += difference;
    pairs += live * live;
  }
  return pairs <= kPairsAlwaysAllowed + kMostPairsPerStep * static_cast<int64_t>(steps);
}

/// Gives the smallest gap that fits, or else grows the arena.
class BestFit {
 public:
  BufferPlacement take(size_t bytes) {
    const auto fitting = by_size_.lower_bound({bytes, 0});
    if (fitting == by_size_.end()) return {std::exchange(end_, end_ + bytes), bytes};
    const auto [gap_bytes, offset] = *fitting;
    remove_gap(offset);
    if (gap_bytes > bytes) add_gap(offset + bytes, gap_bytes - bytes);
    return {offset, bytes};
  }

  void give_back(BufferPlacement room) {
    if (by_offset_.contains(room.offset + room.bytes))
      room.bytes += remove_gap(room.offset + room.bytes);
    if (const auto after = by_offset_.lower_bound(room.offset); after != by_offset_.begin()) {
      const auto [offset, bytes] = *std::prev(after);
      if (offset + bytes == room.offset) room = {offset, remove_gap(offset) + room.bytes};
    }
    if (room.offset + room.bytes == end_) {
      end_ = room.offset;
    } else {
      add_gap(room.offset, room.bytes);
    }
  }

 private:
  void add_gap(size_t offset, size_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  size_t remove_gap(size_t offset) {
    const size_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<size_t, size_t> by_offset_;
  std::set<std::pair<size_t, size_t>> by_size_;
  size_t end_ = 0;
};

/// For graphs with many values alive at once: an allocator's way, in O(n log n).
Rooms place_in_order(const std::vector<Lifetime>& lifetimes) {
  const std::vector<int> ending = order_by(lifetimes, std::mem_fn(&Lifetime::last));
  auto next_to_end = ending.begin();
  BestFit arena;
  Rooms rooms;
  for (const Lifetime& life : lifetimes) {
    for (; lifetimes[*next_to_end].last < life.first; ++next_to_end)
      arena.give_back(rooms[*next_to_end]);
    rooms.push_back(arena.take(room_bytes(life)));
  }
  return rooms;
}

// Bytes are reused only where the steps are ordered already, so that reuse adds no wait.
Rooms place_across_lanes(const std::vector<Lifetime>& lifetimes) {
  const auto ends_before = [&](int a, int b) {
    return std::ranges::equal(lifetimes[a].last_on_lane, lifetimes[b].before_writes,
                              std::less_equal<>());
  };
  Rooms rooms(lifetimes.size());
  const auto offset_of = [&](int index) { return rooms[index].offset; };
  std::vector<int> placed;  // In order of offsets.
  std::vector<BufferPlacement> taken;
  for (const int index : largest_first(lifetimes)) {
    taken.clear();
    for (const int other : placed) {
      if (!ends_before(index, other) && !ends_before(other, index)) taken.push_back(rooms[other]);
    }
    rooms[index] = lowest_free_room(room_bytes(lifetimes[index]), taken);
    placed.insert(std::ranges::upper_bound(placed, offset_of(index), {}, offset_of), index);
  }
  return rooms;
}

Rooms place(const std::vector<Lifetime>& lifetimes, const Plan& plan) {
  if (plan.lanes > 1) return place_across_lanes(lifetimes);
  const size_t steps = plan.steps.size();
  return is_cheap_to_place_by_size(lifetimes, steps) ? place_by_size(lifetimes, steps)
                                                     : place_in_order(lifetimes);
}

}  // namespace

void place_buffers(const ir::Program& program, const std::vector<VectorClock>& clocks, Plan& plan) {
  const Lifetimes lifetimes = find_lifetimes(program, plan, clocks);
  const Rooms rooms = place(lifetimes.all, plan);
  for (size_t buffer = 0; buffer < plan.buffers.size(); ++buffer) {
    const int index = lifetimes.of_buffer[buffer];
    if (index >= 0) plan.buffers[buffer].offset = rooms[index].offset;
  }
  for (const auto& [offset, bytes] : rooms)
    plan.arena_bytes = std::max(plan.arena_bytes, offset + bytes);
}

}  // namespace headrace::plan
