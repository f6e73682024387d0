// Replays a Plan on intervals of bytes. It shares no code with the planner that it checks.
#include <algorithm>
#include <string_view>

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

}  // namespace

void check_plan(const ir::Program& program, const Plan& plan) {
  std::vector<bool> intact(program.buffers.size());
  for (size_t i = 0; i < intact.size(); ++i) {
    intact[i] = program.buffers[i].kind == Kind::input || program.buffers[i].kind == Kind::constant;
  }
  std::vector<int> resident;
  for (const PlannedStep& planned : plan.steps) {
    const ir::Step& step = program.steps[planned.step];
    const auto require = [&](bool condition, std::string_view fault) {
      if (condition) return;
      fail(ErrorKind::internal, "internal error: step {} ({}) {}; please report this", planned.step,
           describe(step), fault);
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

}  // namespace headrace::plan
