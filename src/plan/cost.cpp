#include "plan/cost.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace headrace::plan {
namespace {

double count(const std::vector<int64_t>& shape) {
  return std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies<double>());
}

double flops_of(const ir::Formula& formula, const std::vector<int64_t>& shape) {
  const auto maps =
      std::ranges::count(formula.instructions, ir::Instruction::Kind::map, &ir::Instruction::kind);
  return static_cast<double>(maps) * count(shape);
}

double flops_of_core(const ir::Step& step, const PlannedStep& planned) {
  const double results = count(planned.core_shape);
  const auto size = [&](int operand, int axis) {
    const std::vector<int64_t>& shape = planned.operands[operand].shape;
    return static_cast<double>(axis < 0 ? shape.end()[axis] : shape[axis]);
  };
  if (step.core.is<ir::MatMul>() || step.core.is<ir::BlockMatMul>() ||
      step.core.is<ir::GroupedMatMul>() || step.core.is<ir::Distances>())
    return 2 * results * size(0, -1);
  if (step.core.is<ir::Resample>()) return 2 * results * size(1, -1);
  if (step.core.is<ir::Fourier>())
    return 5 * count(planned.operands[0].shape) * std::log2(size(0, -1));
  if (step.core.is<ir::Eliminate>()) return 2 * count(planned.operands[0].shape) * size(0, -1);
  if (step.core.is<ir::Recurrent>()) return 2 * count(planned.operands[0].shape) * size(1, -1);
  if (step.core.is<ir::LinearAttention>())
    return 6 * count(planned.operands[0].shape) * size(3, -1);
  if (step.core.is<ir::Conv>()) return 2 * results * count(planned.operands[1].shape) / size(1, 0);
  if (const auto* pool = step.core.as<ir::Pool>()) return results * count(pool->window.size);
  if (const auto* attention = step.core.as<ir::Attention>()) {
    const double sequences =
        attention->longest_sequence ? std::max(size(attention->starts_operand(), 0) - 1, 1.0) : 1;
    // With lengths as data, only the queries' own keys are sure to exist.
    const double keys = attention->band ? size(0, -2) : size(1, -2);
    return 2 * keys / sequences * (count(planned.operands[0].shape) + results);
  }
  return step.core.is<ir::Reduce>() || step.core.is<ir::Normalize>() ? count(planned.prologue_shape)
                                                                     : 0;
}

/// A KV cache that keeps its size is taken to be updated in place, which costs only the new rows.
bool updates_in_place(const ir::Step& step, const PlannedStep& planned, size_t k) {
  return !step.core.is<ir::Map>() && k < step.outputs.size() &&
         !step.outputs[k].may_overwrite.empty() &&
         planned.operands[k].shape == planned.outputs[k].shape;
}

double bytes_read(const ir::Step& step, const Plan& plan, const PlannedStep& planned) {
  double bytes = 0;
  size_t own_operands = step.operands.size();
  for (const ir::Producer& producer : step.producers)
    own_operands -= producer.step->operands.size();
  for (size_t k = 0; k < own_operands; ++k) {
    const ir::Operand& operand = step.operands[k];
    if (operand.buffer == ir::Operand::kAddresses || updates_in_place(step, planned, k)) continue;
    const ir::ConcreteLayout& layout = planned.operands[k];
    double elements = 1;
    for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
      if (layout.strides[axis] != 0) elements *= static_cast<double>(layout.shape[axis]);
    }
    for (const ir::Formula* formula : {&step.prologue, &step.epilogue}) {
      const auto gathers = [&](const ir::Instruction& instruction) {
        return instruction.kind == ir::Instruction::Kind::gather &&
               instruction.operand == static_cast<int>(k);
      };
      if (std::ranges::none_of(formula->instructions, gathers)) continue;
      elements = std::min(elements, count(formula == &step.prologue ? planned.prologue_shape
                                                                    : planned.epilogue_shape));
    }
    bytes += std::min(elements * static_cast<double>(size_of(operand.dtype())),
                      static_cast<double>(plan.buffers[operand.buffer].bytes));
  }
  return bytes;
}

double bytes_written(const ir::Step& step, const PlannedStep& planned) {
  double elements = 0;
  for (size_t k = 0; k < planned.outputs.size(); ++k) {
    if (!updates_in_place(step, planned, k)) elements += count(planned.outputs[k].shape);
  }
  return elements * static_cast<double>(size_of(step.output_dtype()));
}

}  // namespace

Cost cost_of(const ir::Program& program, const Plan& plan, const PlannedStep& planned) {
  const ir::Step& step = program.steps[planned.step];
  return {flops_of_core(step, planned) + flops_of(step.prologue, planned.prologue_shape) +
              flops_of(step.epilogue, planned.epilogue_shape),
          bytes_read(step, plan, planned) + bytes_written(step, planned)};
}

}  // namespace headrace::plan
