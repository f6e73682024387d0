#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/dtype.h"
#include "base/elements.h"
#include "ir/build.h"
#include "ir/reference.h"
#include "ir/simplify.h"
#include "passes/coalesce.h"
#include "passes/concat_slices.h"
#include "passes/fusion.h"
#include "passes/passes.h"
#include "passes/positions.h"
#include "passes/rematerialise.h"
#include "passes/strides.h"

namespace headrace::passes {
namespace {

using ir::Buffer;
using ir::Instruction;
using ir::Operand;
using PlacedPart = ConcatSlices::PlacedPart;

bool same_place(const ir::Layout& a, const ir::Layout& b) {
  return same(a.offset, b.offset) && same(a.shape, b.shape) && same(a.strides, b.strides);
}

bool has_place_of(const Operand& operand, const ir::Output& output) {
  return operand.buffer != Operand::kAddresses && same_place(operand.layout, output.layout) &&
         size_of(operand.dtype()) == size_of(output.value.dtype());
}

/// The operands of a map that it loads just as it stores its output.
std::vector<int> overwritable_operands(const ir::Step& step) {
  std::vector<int> operands;
  for (const Instruction& instruction : step.epilogue.instructions) {
    if (instruction.kind == Instruction::Kind::load &&
        has_place_of(step.operands[instruction.operand], step.outputs.front())) {
      operands.push_back(instruction.operand);
    }
  }
  return operands;
}

/// Lets output `k` take the place of operand `k`, which it updates, in a Plan where they are of one
/// size.
void declare_update(ir::Step& step, int k) {
  const Operand& old = step.operands[k];
  if (is_dense(old.layout) && old.layout.offset.is(0)) step.outputs[k].may_overwrite = {k};
}

bool is_update(const Value& core) { return core.is<ir::Append>() || core.is<ir::Scatter>(); }

void declare_aliasing(ir::Step& step) {
  if (step.core.is<ir::Map>()) step.outputs.front().may_overwrite = overwritable_operands(step);
  if (is_update(step.core)) declare_update(step, 0);
  for (int k = 1; k < std::ssize(step.outputs); ++k) declare_update(step, k);
}

/// The core of a step that is only element-wise.
Value map_core(const Value& root) {
  Value core(ir::Map{MapOp::cast}, {root}, root.dtype(), root.shape());
  core.attribute_to(root.origin());
  return core;
}

class StepBuilder {
 public:
  StepBuilder(const Values& outputs, const ir::Target& target)
      : outputs_(outputs),
        target_(target),
        uses_(outputs),
        fusion_(uses_),
        rematerialised_(find_rematerialised(uses_, fusion_, target)),
        slices_(uses_, fusion_, rematerialised_, target) {}

  ir::Program run() && {
    for (const Value& value : uses_.order()) {
      const bool is_left_to_reader = rematerialised_.contains(value.key()) ||
                                     (value.is<ir::Append>() && uses_.users(value).size() == 1 &&
                                      appends_to_cache(uses_.users(value).front()));
      if (fusion_.is_root(value) && !as_positions(value) && !is_left_to_reader) store(value);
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

  /// All of a new buffer.
  ir::Output new_output(const Value& value) {
    return {add_buffer({Buffer::Kind::scratch, value}), ir::dense_layout(value.shape()), value};
  }

  /// Where a computed value is written: a buffer of its own, or a slice of a Concat's.
  ir::Output output_for(const Value& value) {
    const auto [whole, layout] = slices_.home_of(value);
    if (!buffers_.contains(whole)) buffers_[whole] = add_buffer({Buffer::Kind::scratch, whole});
    return {buffers_[whole], layout, value};
  }

  /// Adds the step that computes `value`, unless there is one.
  void store(const Value& value) {
    if (!stored_.insert(value.key()).second) return;
    if (value.is<ir::Concat>()) return add_concat(value);
    if (appends_to_cache(value)) return add_appending_attention(value);
    const Value core = rematerialised_.contains(value.key()) ? Value() : fusion_.core_of(value);
    add_step(value, core, output_for(value));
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

  /// The buffer of an input or a constant.
  int given_buffer(const Value& value) {
    if (const int* found = buffers_.find(value)) return *found;
    const auto* input = value.as<ir::Input>();
    return buffers_[value] =
               add_buffer(input != nullptr ? Buffer{Buffer::Kind::input, value, input->index}
                                           : Buffer{Buffer::Kind::constant, value});
  }

  Operand base_operand(const Value& base) {
    if (base.is<ir::Input>() || base.is_constant())
      return {given_buffer(base), ir::dense_layout(base.shape()), base};
    if (rematerialised_.contains(base.key())) store(base);
    expect(stored_.contains(base.key()), "a step for each computed value");
    const ir::Output output = output_for(base);
    return {output.buffer, output.layout, base};
  }

  Operand operand_of(const Value& value) {
    if (value.is<ir::Iota>() || (value.is<ir::Map>() && !value.is_constant())) {
      if (auto layout = as_positions(value)) return {Operand::kAddresses, *layout, value};
    }
    if (const auto* sizes = value.as<ir::Sizes>()) return sizes_operand(value, sizes->values);
    if (!value.is_view()) return base_operand(value);
    const Operand source = operand_of(value.input(0));
    if (auto layout = view_layout(value, source.layout)) return {source.buffer, *layout, value};
    if (value.is_constant()) return base_operand(value);
    return {copy_of(source).buffer, ir::dense_layout(value.shape()), value};
  }

  // One Dim is an address; several are stored by a step that joins them.
  Operand sizes_operand(const Value& value, const std::vector<Dim>& dims) {
    const Shape& shape = value.shape();
    if (dims.size() == 1 && value.dtype() == DType::i64) {
      return {Operand::kAddresses, {shape, Shape(shape.size(), 0), dims.front()}, value};
    }
    if (!buffers_.contains(value)) {
      Values sizes;
      for (const Dim& dim : dims) sizes.push_back(ir::size_vector({dim}));
      // Made directly, since the simplifier would fold these back.
      const Value list(ir::Concat{0}, sizes, DType::i64, {std::ssize(sizes)});
      const Value typed(ir::Map{MapOp::cast}, {list}, value.dtype(), list.shape());
      const ir::Output whole = output_for(list);
      if (stored_.insert(list.key()).second) {
        std::vector<PlacedPart> parts;
        for (const Value& size : sizes)
          parts.push_back({size, sliced(whole.layout, 0, std::ssize(parts), 1), false});
        copy_parts(list, parts, whole.buffer);
      }
      buffers_[value] =
          value.dtype() == DType::i64 ? whole.buffer : add_step(typed, {}, new_output(typed));
    }
    return {buffers_[value], ir::dense_layout(shape), value};
  }

  int add_copy(const Operand& source) {
    const Value& value = source.value;
    const Instruction load{.kind = Instruction::Kind::load, .dtype = value.dtype(), .operand = 0};
    return finish({map_core(value), {source}, {}, {value.shape(), {load}}}, new_output(value));
  }

  Operand copy_of(const Operand& source) {
    const Value& value = source.value;
    if (!copies_.contains(value)) copies_[value] = add_copy(source);
    return {copies_[value], ir::dense_layout(value.shape()), value};
  }

  /// A buffer that holds just `value`, and is not yet an output.
  int whole_scratch_buffer(const Value& value) {
    const Operand operand = operand_of(value);
    if (operand.buffer != Operand::kAddresses && is_dense(operand.layout) &&
        operand.layout.offset.is(0)) {
      const Buffer& buffer = program_.buffers[operand.buffer];
      const bool whole = same(buffer.value.element_count(), value.element_count());
      if (whole && buffer.kind == Buffer::Kind::scratch) return operand.buffer;
    }
    return add_copy(operand);
  }

  // ---- Steps

  /// Returns the output's buffer, as the next does.
  int finish(ir::Step step, ir::Output output) {
    const int buffer = output.buffer;
    step.outputs.insert(step.outputs.begin(), std::move(output));
    // An update's output keeps the shape of the operand that it may replace.
    if (!is_update(step.core)) coalesce(step);
    declare_aliasing(step);
    program_.steps.push_back(std::move(step));
    return buffer;
  }

  int add_step(const Value& root, const Value& core, ir::Output output) {
    ir::Step step{core ? core : map_core(root), {}, {}, {root.shape(), {}}};
    step.core.attribute_to(root.origin());
    if (core && has_prologue(core)) {
      step.prologue.shape = core.input(0).shape();
      Draft prologue{step, step.prologue};
      emit(core.input(0), prologue);
    } else if (core) {
      for (const Value& input : core.inputs())
        step.operands.push_back(core_operand(core, step.operands.size(), input));
    }

    Draft epilogue{step, step.epilogue};
    if (core) {
      epilogue.instructions[core] =
          epilogue.add(Instruction{.kind = Instruction::Kind::result, .dtype = core.dtype()});
    }
    if (!core || !(core == root)) compute(root, epilogue);
    return finish(std::move(step), std::move(output));
  }

  Operand core_operand(const Value& core, size_t index, const Value& input) {
    const Operand operand = operand_of(as_read_by(core, index, input));
    const bool fits = operand.buffer != Operand::kAddresses &&
                      reads_in_place(core, index, operand.layout, target_);
    return fits ? operand : copy_of(operand);
  }

  /// Whether `value` is an attention whose step also does the `Append`s of its keys and values.
  bool appends_to_cache(const Value& value) const {
    const auto* attention = value.as<ir::Attention>();
    if (attention == nullptr || !attention->band || !target_.attention_appends) return false;
    const auto appends_queries = [&](const Value& cache) {
      return cache.is<ir::Append>() && uses_.users(cache).size() == 1 &&
             cache.input(2) == value.input(attention->starts_operand()) &&
             same(cache.input(1).dim(2), value.dim(1));
    };
    return appends_queries(value.input(1)) && appends_queries(value.input(2));
  }

  void add_appending_attention(const Value& attention) {
    const Instruction identity{.kind = Instruction::Kind::result, .dtype = attention.dtype()};
    ir::Step step{attention, {}, {}, {attention.shape(), {identity}}};
    for (size_t k = 0; k < attention.inputs().size(); ++k) {
      const Value& input = attention.input(k);
      step.operands.push_back(k == 1 || k == 2 ? core_operand(input, 0, input.input(0))
                                               : core_operand(attention, k, input));
    }
    for (const Value& cache : {attention.input(1), attention.input(2)}) {
      step.operands.push_back(core_operand(cache, 1, cache.input(1)));
      step.outputs.push_back(output_for(cache));
      stored_.insert(cache.key());
    }
    finish(std::move(step), output_for(attention));
  }

  void add_concat(const Value& concat) {
    std::vector<PlacedPart> missing;
    for (const PlacedPart& part : slices_.parts_of(concat)) {
      // One that stands for the first few inputs may come later in the graph's order.
      if (part.value.is<ir::Concat>() && fusion_.is_root(part.value)) store(part.value);
      if (!part.is_in_place) missing.push_back(part);
    }
    if (!missing.empty()) copy_parts(concat, missing, output_for(concat).buffer);
  }

  void copy_parts(const Value& concat, const std::vector<PlacedPart>& parts, int buffer) {
    // A lone part is an ordinary copy, which can also transpose or fill.
    if (parts.size() == 1 && has_fast_rows(parts.front().slice, concat.dtype(), target_)) {
      const Value& part = parts.front().value;
      const Value core(ir::Map{MapOp::cast}, {part}, part.dtype(), part.shape());
      core.attribute_to(concat.origin());
      ir::Step step{core, {}, {}, {part.shape(), {}}};
      Draft copy{step, step.epilogue};
      emit(part, copy);
      finish(std::move(step), {buffer, parts.front().slice, part});
      return;
    }
    const Instruction identity{.kind = Instruction::Kind::result, .dtype = concat.dtype()};
    ir::Step step{concat, {}, {}, {concat.shape(), {identity}}};
    for (const PlacedPart& part : parts) {
      step.operands.push_back(core_operand(concat, step.operands.size(), part.value));
      step.outputs.push_back({buffer, part.slice, part.value});
    }
    program_.steps.push_back(std::move(step));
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
  std::unordered_set<Key> rematerialised_;
  ConcatSlices slices_;
  ir::Program program_;
  ir::ValueMap<int> buffers_;
  ir::ValueMap<int> copies_;
  std::unordered_set<Key> stored_;  ///< The values that have their step.
};

}  // namespace

ir::Program schedule(const Values& outputs, const ir::Target& target) {
  return StepBuilder(outputs, target).run();
}

}  // namespace headrace::passes
