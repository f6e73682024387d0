#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/dtype.h"
#include "base/elements.h"
#include "ir/build.h"
#include "ir/reference.h"
#include "ir/simplify.h"
#include "passes/coalesce.h"
#include "passes/fusion.h"
#include "passes/passes.h"
#include "passes/positions.h"
#include "passes/rematerialise.h"

namespace headrace::passes {
namespace {

using ir::Buffer;
using ir::Instruction;
using ir::Operand;

/// What a kernel needs of an operand's strides.
enum class Need : uint8_t { any, dense_rows, dense };

Need need_of(const Value& core, size_t operand) {
  if (core.is<ir::MatMul>() || core.is<ir::BlockMatMul>() || core.is<ir::Concat>())
    return Need::any;
  if (core.is<ir::Attention>() && operand < 4) return operand < 3 ? Need::dense_rows : Need::any;
  if (core.is<ir::Conv>() && operand == 1 && core.input(1).is_constant()) return Need::any;
  return Need::dense;
}

bool satisfies(const Operand& operand, Need need) {
  if (operand.buffer == Operand::kAddresses) return false;
  const ir::Layout& layout = operand.layout;
  if (need == Need::dense_rows) return layout.shape.back().is(1) || layout.strides.back().is(1);
  return need == Need::any || is_dense(layout);
}

class Scheduler {
 public:
  Scheduler(const Values& outputs, const ir::Target& target)
      : outputs_(outputs), target_(target), uses_(outputs), fusion_(uses_) {
    if (target.has_costly_steps) rematerialised_ = find_rematerialised(uses_, fusion_, target);
  }

  ir::Program run() && {
    for (const Value& value : uses_.order()) {
      if (fusion_.is_root(value) && !as_positions(value) && !rematerialised_.contains(value.key()))
        buffers_[value] = add_step(value, fusion_.core_of(value));
    }
    for (size_t slot = 0; slot < outputs_.size(); ++slot) {
      const int buffer = whole_scratch_buffer(outputs_[slot]);
      program_.buffers[buffer].kind = Buffer::Kind::output;
      program_.buffers[buffer].slot = static_cast<int>(slot);
    }
    return std::move(program_);
  }

 private:
  /// A formula in the making, with the instruction that each value became.
  struct Draft {
    ir::Step& step;
    ir::Formula& formula;
    ir::ValueMap<int> instructions = {};

    int add(Instruction instruction) {
      formula.instructions.push_back(std::move(instruction));
      return static_cast<int>(formula.instructions.size()) - 1;
    }
    int add(Operand operand) {
      step.operands.push_back(std::move(operand));
      return static_cast<int>(step.operands.size()) - 1;
    }
  };

  int add_buffer(Buffer buffer) {
    program_.buffers.push_back(std::move(buffer));
    return static_cast<int>(program_.buffers.size()) - 1;
  }

  int finish(ir::Step step, const Value& result) {
    const int output = step.output = add_buffer({Buffer::Kind::scratch, result});
    program_.steps.push_back(std::move(step));
    return output;
  }

  /// The map beneath `view`, on the same views of its operands; no value unless that is
  /// rematerialised.
  Value recomputed(const Value& view) const {
    const Value& base = view_base(view);
    if (!rematerialised_.contains(base.key())) return {};
    Values inputs;
    for (const Value& input : base.inputs()) inputs.push_back(same_views_of(view, input));
    const auto needs_no_copy = [](const Value& x) { return layout_in_base(x).has_value(); };
    if (!std::ranges::all_of(inputs, needs_no_copy)) return {};
    return {base.primitive(), std::move(inputs), base.dtype(), view.shape()};
  }

  /// `input` before a rematerialised cast, if the kernel for `core` can do that itself.
  Value as_read_by(const Value& core, size_t operand, const Value& input) const {
    const Value cast = target_.converts_operand(core, operand) ? recomputed(input) : Value();
    return cast && is_float_conversion(cast) ? cast.input(0) : input;
  }

  // ---- Operands

  int buffer_of(const Value& base) {
    if (const int* found = buffers_.find(base)) return *found;
    if (rematerialised_.contains(base.key())) return buffers_[base] = add_step(base, {});
    const auto* input = base.as<ir::Input>();
    expect(input != nullptr || base.is_constant(), "a step for each computed value");
    return buffers_[base] =
               add_buffer(input != nullptr ? Buffer{Buffer::Kind::input, base, input->index}
                                           : Buffer{Buffer::Kind::constant, base});
  }

  Operand operand_of(const Value& value) {
    if (value.is<ir::Iota>() || (value.is<ir::Map>() && !value.is_constant())) {
      if (auto layout = as_positions(value)) return {Operand::kAddresses, *layout, value};
    }
    if (const auto* sizes = value.as<ir::Sizes>()) return sizes_operand(value, sizes->values);
    if (!value.is_view()) return {buffer_of(value), ir::dense_layout(value.shape()), value};
    const Operand source = operand_of(value.input(0));
    if (auto layout = view_layout(value, source.layout)) return {source.buffer, *layout, value};
    if (value.is_constant()) return {buffer_of(value), ir::dense_layout(value.shape()), value};
    return {copy_of(source).buffer, ir::dense_layout(value.shape()), value};
  }

  // One Dim is an address; several are stored by a step that joins them.
  Operand sizes_operand(const Value& value, const std::vector<Dim>& dims) {
    const Shape& shape = value.shape();
    if (dims.size() == 1 && value.dtype() == DType::i64) {
      return {Operand::kAddresses, {shape, Shape(shape.size(), 0), dims.front()}, value};
    }
    if (!buffers_.contains(value)) {
      Values parts;
      for (const Dim& dim : dims) parts.push_back(ir::size_vector({dim}));
      // Made directly, since the simplifier would fold these back.
      const Value list(ir::Concat{0}, parts, DType::i64, {std::ssize(parts)});
      const Value typed(ir::Map{MapOp::cast}, {list}, value.dtype(), list.shape());
      buffers_[list] = add_step(list, list);
      buffers_[value] = value.dtype() == DType::i64 ? buffers_[list] : add_step(typed, {});
    }
    return {buffers_[value], ir::dense_layout(shape), value};
  }

  int add_copy(const Operand& source) {
    const Value& value = source.value;
    const Value copy(ir::Map{MapOp::cast}, {value}, value.dtype(), value.shape());
    copy.attribute_to(value.origin());
    const Instruction load{.kind = Instruction::Kind::load, .dtype = value.dtype(), .operand = 0};
    ir::Step step{copy, {source}, {}, {value.shape(), {load}}};
    coalesce(step.epilogue, step.operands, false);
    return finish(std::move(step), value);
  }

  Operand copy_of(const Operand& source) {
    const Value& value = source.value;
    if (!copies_.contains(value)) copies_[value] = add_copy(source);
    return {copies_[value], ir::dense_layout(value.shape()), value};
  }

  /// A buffer that holds just `value`, and is not yet an output.
  int whole_scratch_buffer(const Value& value) {
    const Operand operand = operand_of(value);
    if (satisfies(operand, Need::dense) && operand.layout.offset.is(0)) {
      const Buffer& buffer = program_.buffers[operand.buffer];
      const bool whole = same(buffer.value.element_count(), value.element_count());
      if (whole && buffer.kind == Buffer::Kind::scratch) return operand.buffer;
    }
    return add_copy(operand);
  }

  // ---- Steps

  int add_step(const Value& root, const Value& core) {
    ir::Step step{
        .core = core ? core : Value(ir::Map{MapOp::cast}, {root}, root.dtype(), root.shape()),
        .operands = {},
        .prologue = {},
        .epilogue = {root.shape(), {}}};
    step.core.attribute_to(root.origin());
    if (core && has_prologue(core)) {
      step.prologue.shape = core.input(0).shape();
      Draft prologue{step, step.prologue};
      emit(core.input(0), prologue);
    } else if (core) {
      for (const Value& input : core.inputs()) {
        const Operand operand = operand_of(as_read_by(core, step.operands.size(), input));
        const bool fits = satisfies(operand, need_of(core, step.operands.size()));
        step.operands.push_back(fits ? operand : copy_of(operand));
      }
    }
    Draft epilogue{step, step.epilogue};
    if (core) {
      epilogue.instructions[core] =
          epilogue.add(Instruction{.kind = Instruction::Kind::result, .dtype = core.dtype()});
    }
    if (!core || !(core == root)) compute(root, epilogue);
    arrange_axes(step);
    return finish(std::move(step), root);
  }

  static void arrange_axes(ir::Step& step) {
    if (const auto* reduce = step.core.as<ir::Reduce>()) {
      move_to_columns(step.prologue, step.operands, reduce->axis);
      move_to_columns(step.epilogue, step.operands, reduce->axis);
    }
    if (has_prologue(step.core)) coalesce(step.prologue, step.operands, true);
    coalesce(step.epilogue, step.operands, !step.core.is<ir::Map>());
  }

  int emit(const Value& value, Draft& draft) {
    if (const int* found = draft.instructions.find(value)) return *found;
    const Value here = fusion_.is_fused(value) && !as_positions(value) ? value : recomputed(value);
    const int instruction = here ? compute(here, draft) : read(value, draft);
    return draft.instructions[value] = instruction;
  }

  int compute(const Value& value, Draft& draft) {
    Instruction instruction{.kind = Instruction::Kind::map, .dtype = value.dtype()};
    const bool gathers = value.is<ir::Gather>();
    for (const Value& input : std::span(value.inputs()).subspan(gathers ? 1 : 0)) {
      instruction.arguments.push_back(emit(input, draft));
    }
    if (gathers) {
      instruction.kind = Instruction::Kind::gather;
      instruction.operand = draft.add(operand_of(value.input(0)));
      instruction.origin = value.origin();
    } else {
      instruction.op = value.as<ir::Map>()->op;
    }
    return draft.add(std::move(instruction));
  }

  int read(const Value& value, Draft& draft) {
    Instruction instruction{.kind = Instruction::Kind::load, .dtype = value.dtype()};
    if (const auto number = uniform_number(value)) {
      instruction.kind = Instruction::Kind::literal;
      instruction.real = *number;
      instruction.integer = to_integers(ir::evaluate(view_base(value))).front();
    } else {
      instruction.operand = draft.add(operand_of(value));
    }
    return draft.add(std::move(instruction));
  }

  const Values& outputs_;
  const ir::Target& target_;
  Uses uses_;
  Fusion fusion_;
  ir::Program program_;
  ir::ValueMap<int> buffers_;
  ir::ValueMap<int> copies_;
  std::unordered_set<Key> rematerialised_;
};

}  // namespace

ir::Program schedule(const Values& outputs, const ir::Target& target) {
  return Scheduler(outputs, target).run();
}

}  // namespace headrace::passes
