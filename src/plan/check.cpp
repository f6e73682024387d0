// Replays a Plan on intervals of bytes. It shares no code with the planner that it checks.
#include <algorithm>
#include <string_view>
#include <utility>

#include "base/fail.h"
#include "plan/plan.h"

namespace headrace::plan {
namespace {

using Kind = ir::Buffer::Kind;

bool overlap(const Placement& a, const Placement& b) {
  return a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes;
}

bool is_empty(const ir::ConcreteLayout& layout) { return std::ranges::count(layout.shape, 0) > 0; }

bool lies_within(const ir::ConcreteLayout& layout, size_t element_count) {
  int64_t lowest = layout.offset, highest = layout.offset;
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    const int64_t reach = (layout.shape[axis] - 1) * layout.strides[axis];
    (reach < 0 ? lowest : highest) += reach;
  }
  return lowest >= 0 && highest < static_cast<int64_t>(element_count);
}

[[noreturn]] void report(const ir::Program& program, const PlannedStep& planned,
                         std::string_view fault) {
  fail(ErrorKind::internal, "internal error: step {} ({}) {}; please report this", planned.step,
       describe(program.steps[planned.step]), fault);
}

/// Running the steps one after another is right.
void check_in_series(const ir::Program& program, const Plan& plan) {
  std::vector<bool> intact(program.buffers.size());
  for (size_t i = 0; i < intact.size(); ++i) {
    intact[i] = program.buffers[i].kind == Kind::input || program.buffers[i].kind == Kind::constant;
  }
  std::vector<int> resident;
  for (const PlannedStep& planned : plan.steps) {
    const ir::Step& step = program.steps[planned.step];
    const auto require = [&](bool condition, std::string_view fault) {
      if (!condition) report(program, planned, fault);
    };
    // The write comes first, since a kernel may write before it has read everything.
    if (program.buffers[step.output].kind == Kind::scratch) {
      const Placement& written = plan.buffers[step.output];
      require(written.offset + written.bytes <= plan.arena_bytes, "writes outside the arena");
      for (const int other : resident) intact[other] = !overlap(written, plan.buffers[other]);
      std::erase_if(resident, [&](int other) { return !intact[other]; });
      resident.push_back(step.output);
    }
    for (size_t k = 0; k < step.operands.size(); ++k) {
      const int buffer = step.operands[k].buffer;
      if (buffer == ir::Operand::kAddresses || is_empty(planned.operands[k])) continue;
      const size_t count = plan.buffers[buffer].bytes / size_of(step.operands[k].dtype());
      require(lies_within(planned.operands[k], count), "reads outside its buffer");
      require(intact[buffer], "reads bytes that are not yet written or already overwritten");
    }
    intact[step.output] = true;
  }
}

/// For each step, which of the earlier ones finish before it starts.
std::vector<std::vector<char>> find_ancestors(const Plan& plan) {
  std::vector<std::vector<char>> ancestors;
  std::vector<int> last_on_lane(plan.lanes, -1);
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    std::vector<char> own(i);
    const auto follow = [&](int earlier) {
      expect(earlier >= 0 && earlier < i, "a wait for an earlier step");
      for (int k = 0; k < earlier; ++k) own[k] = static_cast<char>(own[k] | ancestors[earlier][k]);
      own[earlier] = 1;
    };
    std::ranges::for_each(plan.steps[i].waits, follow);
    if (const int previous = std::exchange(last_on_lane.at(plan.steps[i].lane), i); previous >= 0)
      follow(previous);
    ancestors.push_back(std::move(own));
  }
  return ancestors;
}

/// Any order that the lanes allow gives the same result.
void check_lanes(const ir::Program& program, const Plan& plan) {
  const auto writes_what_is_used = [&](const ir::Step& writer, const ir::Step& user) {
    const auto is_written = [&](int buffer) {
      if (buffer == ir::Operand::kAddresses) return false;
      return buffer == writer.output ||
             (program.buffers[buffer].kind == Kind::scratch &&
              program.buffers[writer.output].kind == Kind::scratch &&
              overlap(plan.buffers[buffer], plan.buffers[writer.output]));
    };
    return is_written(user.output) ||
           std::ranges::any_of(user.operands, is_written, &ir::Operand::buffer);
  };
  const std::vector<std::vector<char>> ancestors = find_ancestors(plan);
  for (size_t later = 0; later < plan.steps.size(); ++later) {
    for (size_t earlier = 0; earlier < later; ++earlier) {
      if (ancestors[later][earlier] != 0) continue;
      const ir::Step& a = program.steps[plan.steps[earlier].step];
      const ir::Step& b = program.steps[plan.steps[later].step];
      if (!writes_what_is_used(a, b) && !writes_what_is_used(b, a)) continue;
      report(program, plan.steps[later],
             text("shares bytes with step {} but does not wait for it", plan.steps[earlier].step));
    }
  }
}

}  // namespace

void check_plan(const ir::Program& program, const Plan& plan) {
  check_in_series(program, plan);
  if (plan.lanes > 1) check_lanes(program, plan);
}

}  // namespace headrace::plan
