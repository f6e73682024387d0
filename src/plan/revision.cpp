#include "plan/revision.h"

#include <algorithm>
#include <unordered_map>

#include "base/fail.h"
#include "base/memory.h"
#include "plan/footprint.h"

namespace headrace::plan {
namespace {

using Kind = ir::Buffer::Kind;

bool is_input(const ir::Program& program, const ir::Operand& operand) {
  return operand.buffer != ir::Operand::kAddresses &&
         program.buffers[operand.buffer].kind == Kind::input;
}

}  // namespace

Reviser::Reviser(const ir::Program& program) : program_(program) {
  std::unordered_map<Key, size_t> known;
  const auto note = [&](std::span<const Dim> dims, bool concerns_writes, std::optional<int> step) {
    for (const Dim& dim : dims) {
      if (dim.is_constant()) continue;
      const auto [entry, is_new] = known.try_emplace(dim.key(), sizes_.size());
      if (is_new) sizes_.push_back({dim});
      Size& size = sizes_[entry->second];
      size.concerns_writes = size.concerns_writes || concerns_writes;
      if (step && (size.steps.empty() || size.steps.back() != step)) size.steps.push_back(*step);
    }
  };
  for (const ir::Buffer& buffer : program.buffers) {
    if (buffer.kind != Kind::input) note(buffer.value.shape(), true, std::nullopt);
  }
  for (int i = 0; i < std::ssize(program.steps); ++i) {
    const ir::Step& step = program.steps[i];
    const auto note_layout = [&](const ir::Layout& layout, bool concerns_writes) {
      note(layout.shape, concerns_writes, i);
      note(layout.strides, concerns_writes, i);
      note({&layout.offset, 1}, concerns_writes, i);
    };
    for (const ir::Operand& operand : step.operands) {
      if (is_input(program, operand)) note(program.buffers[operand.buffer].value.shape(), false, i);
      note_layout(operand.layout,
                  operand.buffer != ir::Operand::kAddresses && !is_input(program, operand));
    }
    for (const ir::Output& output : step.outputs) note_layout(output.layout, true);
    note(step.core.shape(), true, i);
    note(step.epilogue.shape, true, i);
    note(step.prologue.shape, false, i);
    reads_symbols_.push_back(static_cast<char>(!has_constant_attributes(step.primitive())));
  }
}

std::optional<Plan> Reviser::revise(const Plan& base, SymbolValues symbols) const {
  std::vector<char> differs = reads_symbols_;
  for (const Size& size : sizes_) {
    if (size.dim.evaluate(symbols) == size.dim.evaluate(base.symbols)) continue;
    if (size.concerns_writes) return std::nullopt;
    for (const int step : size.steps) differs[step] = 1;
  }
  Plan revision;
  revision.symbols.assign(symbols.begin(), symbols.end());
  revision.kinds = std::make_shared<std::vector<StepSizes>>();
  revision.kinds->reserve(std::ranges::count(differs, 1));  // Steps refer to them.
  for (const PlannedStep& planned : base.steps) {
    if (differs[planned.step] == 0) continue;
    const ir::Step& step = program_.steps[planned.step];
    StepSizes& sizes = revision.kinds->emplace_back((*base.kinds)[planned.kind]);
    for (size_t k = 0; k < step.operands.size(); ++k)
      sizes.operands[k] = ir::evaluate(step.operands[k].layout, symbols);
    sizes.prologue_shape = evaluate(step.prologue.shape, symbols);
    revision.steps.push_back({planned.step, static_cast<int>(revision.steps.size()), sizes.operands,
                              sizes.outputs, sizes.core_shape, sizes.prologue_shape,
                              sizes.epilogue_shape, planned.lane, planned.waits});
    check_reads(revision.steps.back(), symbols);
  }
  return revision;
}

void Reviser::check_reads(const PlannedStep& planned, SymbolValues symbols) const {
  const std::vector<ir::Operand>& operands = program_.steps[planned.step].operands;
  for (size_t k = 0; k < operands.size(); ++k) {
    const ir::ConcreteLayout& view = planned.operands[k];
    if (!is_input(program_, operands[k]) || std::ranges::count(view.shape, 0) > 0) continue;
    const Shape& whole = program_.buffers[operands[k].buffer].value.shape();
    expect(lies_within(view, count_elements(evaluate(whole, symbols))), "a read within its input");
  }
}

}  // namespace headrace::plan
