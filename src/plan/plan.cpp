#include "plan/plan.h"

#include <algorithm>

#include "base/memory.h"

namespace headrace::plan {
namespace {

struct Lifetime {
  int buffer = 0;
  int first = -1;
  int last = -1;
};

std::vector<Lifetime> scratch_lifetimes(const ir::Program& program) {
  std::vector<Lifetime> lifetimes(program.buffers.size());
  for (int i = 0; i < std::ssize(program.steps); ++i) {
    const ir::Step& step = program.steps[i];
    lifetimes[step.output] = {step.output, i, i};
    for (const ir::Operand& operand : step.operands) {
      if (operand.buffer != ir::Operand::kAddresses) lifetimes[operand.buffer].last = i;
    }
  }
  std::erase_if(lifetimes, [&](const Lifetime& life) {
    return life.first < 0 || program.buffers[life.buffer].kind != ir::Buffer::Kind::scratch;
  });
  return lifetimes;
}

// Largest first, each at the lowest offset that is free throughout its life.
void place_scratch(const ir::Program& program, Plan& plan) {
  std::vector<Lifetime> lifetimes = scratch_lifetimes(program);
  std::ranges::stable_sort(lifetimes, std::greater<>(),
                           [&](const Lifetime& life) { return plan.buffers[life.buffer].bytes; });
  std::vector<std::vector<Placement>> taken_at_step(program.steps.size());
  std::vector<Placement> taken;
  for (const Lifetime& life : lifetimes) {
    taken.clear();
    for (int i = life.first; i <= life.last; ++i) {
      taken.insert(taken.end(), taken_at_step[i].begin(), taken_at_step[i].end());
    }
    std::ranges::sort(taken, {}, &Placement::offset);
    Placement& placement = plan.buffers[life.buffer];
    const size_t bytes = round_up(placement.bytes, kArenaAlignment);
    for (const Placement& other : taken) {
      if (placement.offset + bytes <= other.offset) break;
      placement.offset = std::max(placement.offset, other.offset + other.bytes);
    }
    for (int i = life.first; i <= life.last; ++i)
      taken_at_step[i].push_back({placement.offset, bytes});
    plan.arena_bytes = std::max(plan.arena_bytes, placement.offset + bytes);
  }
}

}  // namespace

Plan make_plan(const ir::Program& program, SymbolValues symbols) {
  Plan plan;
  plan.symbols.assign(symbols.begin(), symbols.end());
  for (const ir::Buffer& buffer : program.buffers) {
    const int64_t count = count_elements(evaluate(buffer.value.shape(), symbols));
    plan.buffers.push_back({.bytes = count * size_of(buffer.value.dtype())});
  }
  for (int i = 0; i < std::ssize(program.steps); ++i) {
    const ir::Step& step = program.steps[i];
    if (plan.buffers[step.output].bytes == 0) continue;
    PlannedStep& planned =
        plan.steps.emplace_back(PlannedStep{i,
                                            {},
                                            evaluate(step.core.shape(), symbols),
                                            evaluate(step.prologue.shape, symbols),
                                            evaluate(step.epilogue.shape, symbols)});
    for (const ir::Operand& operand : step.operands) {
      planned.operands.push_back(ir::evaluate(operand.layout, symbols));
    }
  }
  place_scratch(program, plan);
  return plan;
}

}  // namespace headrace::plan
