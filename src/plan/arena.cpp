#include "plan/arena.h"

#include <algorithm>
#include <memory_resource>

#include "base/memory.h"

namespace headrace::plan {
namespace {

/// From the step of the Plan that writes a buffer to the last that uses it.
struct Lifetime {
  int buffer = 0;
  int first = -1;
  int last = -1;
  Clock last_on_lane = {};
};

/// Of the scratch buffers, largest first.
std::vector<Lifetime> scratch_lifetimes(const ir::Program& program, const Plan& plan) {
  std::vector<Lifetime> lifetimes(program.buffers.size());
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    const auto use = [&](int buffer) {
      lifetimes[buffer].last = lifetimes[buffer].last_on_lane[plan.steps[i].lane] = i;
    };
    const ir::Step& step = program.steps[plan.steps[i].step];
    lifetimes[step.output] = {step.output, i};
    lifetimes[step.output].last_on_lane.fill(-1);
    use(step.output);
    for (const ir::Operand& operand : step.operands) {
      if (operand.buffer != ir::Operand::kAddresses) use(operand.buffer);
    }
  }
  std::erase_if(lifetimes, [&](const Lifetime& life) {
    return life.first < 0 || program.buffers[life.buffer].kind != ir::Buffer::Kind::scratch;
  });
  std::ranges::stable_sort(lifetimes, std::greater<>(),
                           [&](const Lifetime& life) { return plan.buffers[life.buffer].bytes; });
  return lifetimes;
}

/// Puts a buffer at the lowest offset that is free, and returns the room that it takes.
Placement place(int buffer, std::vector<Placement>& taken, Plan& plan) {
  std::ranges::sort(taken, {}, &Placement::offset);
  Placement room{0, round_up(plan.buffers[buffer].bytes, kArenaAlignment)};
  for (const Placement& other : taken) {
    if (room.offset + room.bytes <= other.offset) break;
    room.offset = std::max(room.offset, other.offset + other.bytes);
  }
  plan.buffers[buffer].offset = room.offset;
  plan.arena_bytes = std::max(plan.arena_bytes, room.offset + room.bytes);
  return room;
}

void place_on_one_lane(const std::vector<Lifetime>& lifetimes, Plan& plan) {
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::vector<std::pmr::vector<Placement>> taken_at_step(plan.steps.size(), &memory);
  std::vector<Placement> taken;
  for (const Lifetime& life : lifetimes) {
    taken.clear();
    for (int i = life.first; i <= life.last; ++i) {
      taken.insert(taken.end(), taken_at_step[i].begin(), taken_at_step[i].end());
    }
    const Placement room = place(life.buffer, taken, plan);
    for (int i = life.first; i <= life.last; ++i) taken_at_step[i].push_back(room);
  }
}

// Bytes are reused only where the steps are ordered already, so that reuse adds no wait.
void place_across_lanes(const std::vector<Lifetime>& lifetimes, const std::vector<Clock>& clocks,
                        Plan& plan) {
  const auto ends_before = [&](const Lifetime& a, const Lifetime& b) {
    return std::ranges::equal(a.last_on_lane, clocks[b.first], std::less_equal<>());
  };
  std::vector<Placement> rooms, taken;
  for (const Lifetime& life : lifetimes) {
    taken.clear();
    for (size_t i = 0; i < rooms.size(); ++i) {
      if (!ends_before(life, lifetimes[i]) && !ends_before(lifetimes[i], life))
        taken.push_back(rooms[i]);
    }
    rooms.push_back(place(life.buffer, taken, plan));
  }
}

}  // namespace

void place_buffers(const ir::Program& program, const std::vector<Clock>& clocks, Plan& plan) {
  const std::vector<Lifetime> lifetimes = scratch_lifetimes(program, plan);
  plan.lanes == 1 ? place_on_one_lane(lifetimes, plan)
                  : place_across_lanes(lifetimes, clocks, plan);
}

}  // namespace headrace::plan
