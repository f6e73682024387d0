#include "plan/lifetimes.h"

#include <algorithm>
#include <functional>
#include <optional>

#include "base/memory.h"

namespace headrace::plan {
namespace {

class LifetimeFinder {
 public:
  LifetimeFinder(const ir::Program& program, const Plan& plan,
                 const std::vector<VectorClock>& clocks)
      : program_(program), plan_(plan), clocks_(clocks), last_use_(program.buffers.size(), -1) {
    found_.of_buffer.assign(program.buffers.size(), -1);
    for (int i = 0; i < std::ssize(plan.steps); ++i)
      for_each_buffer(i, [&](int buffer) { last_use_[buffer] = i; });
  }

  Lifetimes run() && {
    for (int i = 0; i < std::ssize(plan_.steps); ++i) {
      for (const ir::Output& output : step_at(i).outputs) write(i, output);
      for_each_buffer(i, [&](int buffer) {
        if (found_.of_buffer[buffer] < 0) return;
        Lifetime& life = found_.all[found_.of_buffer[buffer]];
        life.last = life.last_on_lane[plan_.steps[i].lane] = i;
      });
    }
    return std::move(found_);
  }

 private:
  const ir::Step& step_at(int i) const { return program_.steps[plan_.steps[i].step]; }
  VectorClock clock_at(int i) const { return clocks_.empty() ? VectorClock{i - 1} : clocks_[i]; }

  template <class Visit>
  void for_each_buffer(int i, const Visit& visit) const {
    for (const ir::Output& output : step_at(i).outputs) visit(output.buffer);
    for (const ir::Operand& operand : step_at(i).operands) {
      if (operand.buffer != ir::Operand::kAddresses) visit(operand.buffer);
    }
  }

  void write(int i, const ir::Output& output) {
    if (program_.buffers[output.buffer].kind != ir::Buffer::Kind::scratch) return;
    int& index = found_.of_buffer[output.buffer];
    if (index >= 0) {
      VectorClock& before = found_.all[index].before_writes;
      std::ranges::transform(before, clock_at(i), before.begin(), std::ranges::min);
    } else if (const std::optional<int> dead = overwritable_buffer(i, output)) {
      index = found_.of_buffer[*dead];
    } else {
      index = static_cast<int>(found_.all.size());
      found_.all.push_back({plan_.buffers[output.buffer].bytes, i, i, clock_at(i), kNoSteps});
    }
  }

  /// A buffer that nothing needs after step `i`, and whose place the output can take.
  std::optional<int> overwritable_buffer(int i, const ir::Output& output) const {
    const std::vector<ir::Operand>& operands = step_at(i).operands;
    const ir::Value& whole = program_.buffers[output.buffer].value;
    if (output.may_overwrite.empty() || !(whole == output.value)) return std::nullopt;
    for (const int k : output.may_overwrite) {
      const int buffer = operands[k].buffer;
      const int index = found_.of_buffer[buffer];
      if (index < 0 || last_use_[buffer] != i) continue;
      const auto is_this = [&](int other) { return operands[other].buffer == buffer; };
      const bool is_only_read_so = std::ranges::count(operands, buffer, &ir::Operand::buffer) ==
                                   std::ranges::count_if(output.may_overwrite, is_this);
      const Lifetime& life = found_.all[index];
      const bool others_are_done =
          std::ranges::equal(life.last_on_lane, clock_at(i), std::less_equal<>());
      const size_t bytes = plan_.buffers[output.buffer].bytes;
      const size_t bytes_read =
          count_elements(plan_.steps[i].operands[k].shape) * size_of(operands[k].dtype());
      if (is_only_read_so && others_are_done && life.bytes == bytes && bytes_read == bytes)
        return buffer;
    }
    return std::nullopt;
  }

  const ir::Program& program_;
  const Plan& plan_;
  const std::vector<VectorClock>& clocks_;
  std::vector<int> last_use_;  ///< By buffer.
  Lifetimes found_;
};

}  // namespace

Lifetimes find_lifetimes(const ir::Program& program, const Plan& plan,
                         const std::vector<VectorClock>& clocks) {
  return LifetimeFinder(program, plan, clocks).run();
}

}  // namespace headrace::plan
