#include "runtime/profiling.h"

#include <algorithm>
#include <chrono>
#include <unordered_set>

#include "plan/cost.h"

namespace headrace::runtime {
namespace {

using ValueSet = std::unordered_set<ir::Value, ir::ValueHash>;

/// The nodes of all that a step computes on the way from what is stored to its result.
std::vector<std::string> nodes_of(const ir::Step& step, const ir::Value& result,
                                  const ValueSet& stored) {
  std::vector<std::string> nodes;
  const auto add = [&](const std::string& node) {
    if (!node.empty() && std::ranges::count(nodes, node) == 0) nodes.push_back(node);
  };
  add(step.core.origin());
  ValueSet seen;
  for (std::vector<ir::Value> ahead{result}; !ahead.empty();) {
    const ir::Value value = std::move(ahead.back());
    ahead.pop_back();
    add(value.origin());
    for (const ir::Value& input : value.inputs()) {
      if (!input.is_constant() && !stored.contains(input) && seen.insert(input).second)
        ahead.push_back(input);
    }
  }
  return nodes;
}

const ir::Value& result_of(const ir::Step& step) {
  return step.core.is<ir::Concat>() ? step.core : step.outputs.front().value;
}

std::string primitive_name(const ir::Step& step) {
  return step.core.is<ir::Map>() ? "map" : to_string(step.primitive());
}

std::optional<DType> matmul_type(const ir::Step& step) {
  const bool multiplies = step.core.is<ir::MatMul>() || step.core.is<ir::BlockMatMul>() ||
                          step.core.is<ir::Conv>() || step.core.is<ir::Attention>();
  return multiplies ? std::optional(step.operands.front().dtype()) : std::nullopt;
}

/// For each buffer, the last of the Plan's steps that writes or reads it.
std::vector<size_t> last_uses(const ir::Program& program, const plan::Plan& plan) {
  std::vector<size_t> last(program.buffers.size());
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const ir::Step& step = program.steps[plan.steps[i].step];
    for (const ir::Output& output : step.outputs) last[output.buffer] = i;
    for (const ir::Operand& operand : step.operands) {
      if (operand.buffer != ir::Operand::kAddresses) last[operand.buffer] = i;
    }
  }
  return last;
}

}  // namespace

double profile_clock() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::micro>(now).count();
}

void record_steps(const ir::Program& program, const plan::Plan& plan,
                  std::span<const plan::StepTime> times, std::vector<Profile::Step>& steps) {
  double length = 0;
  for (const auto& [start, duration] : times) length = std::max(length, start + duration);
  const double origin = profile_clock() - length;
  ValueSet stored;
  for (const ir::Buffer& buffer : program.buffers) stored.insert(buffer.value);
  for (const ir::Step& step : program.steps) {
    for (const ir::Output& output : step.outputs) stored.insert(output.value);
  }
  std::vector<bool> is_begun(program.buffers.size());
  const std::vector<size_t> last_use = last_uses(program, plan);
  const size_t earlier_steps = steps.size();
  for (size_t i = 0; i < times.size(); ++i) {
    const plan::PlannedStep& planned = plan.steps[i];
    const ir::Step& step = program.steps[planned.step];
    const plan::Cost cost = plan::cost_of(program, plan, planned);
    steps.push_back({describe(step), nodes_of(step, result_of(step), stored), planned.core_shape,
                     planned.lane, origin + times[i].start, times[i].duration, cost.flops,
                     cost.bytes, primitive_name(step), matmul_type(step)});
    // A buffer that several steps fill is shown with the first.
    const int buffer = step.outputs.front().buffer;
    if (program.buffers[buffer].kind != ir::Buffer::Kind::scratch || is_begun[buffer]) continue;
    is_begun[buffer] = true;
    const plan::BufferPlacement& place = plan.buffers[buffer];
    steps.back().scratch = {place.offset, place.bytes, earlier_steps + last_use[buffer]};
  }
}

}  // namespace headrace::runtime
