#include "plan/planner.h"

#include <algorithm>
#include <unordered_map>

#include "base/memory.h"
#include "plan/arena.h"
#include "plan/cost.h"

namespace headrace::plan {
namespace {

Key key_of_kind(const ir::Buffer& buffer) {
  return key_of(buffer.value.dtype(), buffer.value.shape());
}

Key key_of_kind(const ir::Formula& formula) {
  Key key = key_of(formula.shape);
  for (const ir::Instruction& i : formula.instructions)
    key = key_of(key, i.kind, i.dtype, i.op, i.arguments, i.operand);
  return key;
}

Key key_of_kind(const ir::Step& step) {
  Key key = key_of(key_of_primitive(step.primitive()), step.core.dtype(), step.core.shape(),
                   key_of_kind(step.prologue), key_of_kind(step.epilogue));
  for (const ir::Operand& operand : step.operands) {
    const auto& [shape, strides, offset] = operand.layout;
    key = key_of(key, shape, strides, offset, operand.dtype(), operand.value.is_constant(),
                 operand.buffer == ir::Operand::kAddresses);
  }
  for (const ir::Output& output : step.outputs) {
    const auto& [shape, strides, offset] = output.layout;
    key = key_of(key, shape, strides, offset);
  }
  for (const ir::Producer& producer : step.producers)
    key = key_of(key, key_of_kind(*producer.step));

  return key;
}

StepSizes sizes_of(const ir::Step& step, SymbolValues symbols) {
  StepSizes sizes{{},
                  {},
                  evaluate(step.core.shape(), symbols),
                  evaluate(step.prologue.shape, symbols),
                  evaluate(step.epilogue.shape, symbols)};
  sizes.operands.reserve(step.operands.size());
  for (const ir::Operand& operand : step.operands)
    sizes.operands.push_back(ir::evaluate(operand.layout, symbols));
  for (const ir::Output& output : step.outputs)
    sizes.outputs.push_back(ir::evaluate(output.layout, symbols));
  return sizes;
}

bool writes_nothing(const StepSizes& sizes) {
  return std::ranges::all_of(sizes.outputs, [](const ir::ConcreteLayout& layout) {
    return std::ranges::count(layout.shape, 0) > 0;
  });
}

}  // namespace

template <class Item>
Planner::Kinds Planner::sort_into_kinds(const std::vector<Item>& items) {
  Kinds kinds;
  std::unordered_map<Key, int> known;
  for (int i = 0; i < std::ssize(items); ++i) {
    const auto [entry, is_new] = known.try_emplace(key_of_kind(items[i]), kinds.first_of.size());
    if (is_new) kinds.first_of.push_back(i);
    kinds.kind_of.push_back(entry->second);
  }
  return kinds;
}

Planner::Planner(const ir::Program& program)
    : program_(program),
      steps_(sort_into_kinds(program.steps)),
      buffers_(sort_into_kinds(program.buffers)) {}

Plan Planner::plan(SymbolValues symbols, const CostModel& costs) const {
  Plan plan;
  plan.symbols.assign(symbols.begin(), symbols.end());
  plan.buffers.resize(program_.buffers.size());
  for (int i = 0; i < std::ssize(plan.buffers); ++i) {
    const ir::Value& value = program_.buffers[i].value;
    const int first = buffers_.first_of[buffers_.kind_of[i]];
    plan.buffers[i].bytes =
        i == first ? count_elements(evaluate(value.shape(), symbols)) * size_of(value.dtype())
                   : plan.buffers[first].bytes;
  }

  plan.kinds = std::make_shared<std::vector<StepSizes>>(steps_.first_of.size());
  plan.steps.reserve(program_.steps.size());
  for (int i = 0; i < std::ssize(program_.steps); ++i) {
    const int kind = steps_.kind_of[i];
    const bool is_first = i == steps_.first_of[kind];
    StepSizes& sizes = (*plan.kinds)[kind];
    if (is_first) sizes = sizes_of(program_.steps[i], symbols);
    if (writes_nothing(sizes)) continue;
    plan.steps.push_back({i, kind, sizes.operands, sizes.outputs, sizes.core_shape,
                          sizes.prologue_shape, sizes.epilogue_shape});
    if (is_first)
      sizes.microseconds = costs.microseconds(cost_of(program_, plan, plan.steps.back()));
  }
  place_buffers(program_, assign_lanes(program_, plan, costs), plan);
  return plan;
}

Plan make_plan(const ir::Program& program, SymbolValues symbols, const CostModel& costs) {
  return Planner(program).plan(symbols, costs);
}

}  // namespace headrace::plan
