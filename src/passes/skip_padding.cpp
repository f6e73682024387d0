// A value that has an element or more for each token may be computed *packed*: as
// `[real tokens, its other axes...]`. Matmuls are, and so is whatever follows from them token by
// token. Both forms of each value are built here, and the graph keeps those that are read.
#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "ir/build.h"
#include "ir/simplify.h"
#include "passes/passes.h"
#include "passes/token_axes.h"

namespace headrace::passes {
namespace {

/// What a value's padded places hold, from best to worst.
enum class Fill : uint8_t {
  exact,
  outweighed,  ///< Stand-ins with the mask added, which a softmax or a maximum ignores.
  stand_ins,
};

struct Forms {
  Value whole;
  Value packed = {};
  std::optional<TokenAxes> axes = std::nullopt;
  bool reads_mask = false;  ///< Other than by way of attention.
  Fill fill = Fill::exact;
};

/// The place of `axis` in a packed value.
int packed_axis(int axis, TokenAxes axes) {
  return 1 + axis - int(axes.length < axis) - int(!axes.are_merged() && axes.batch < axis);
}

Shape packed_shape(const Dim& count, const Shape& shape, TokenAxes axes) {
  Shape packed{count};
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (!axes.contain(axis)) packed.push_back(shape[axis]);
  }
  return packed;
}

ir::Primitive packed_primitive(const Value& value, TokenAxes axes, TokenAxes source_axes) {
  ir::Primitive primitive = value.primitive();
  if (auto* permute = std::get_if<ir::Permute>(&primitive)) {
    ir::Axes order{0};
    for (const int axis : permute->order) {
      if (!source_axes.contain(axis)) order.push_back(packed_axis(axis, source_axes));
    }
    permute->order = std::move(order);
  }
  std::visit(
      [&](auto& along) {
        if constexpr (requires { along.axis; }) along.axis = packed_axis(along.axis, axes);
      },
      primitive);
  return primitive;
}

bool heeds_only_extremes(const Value& value) {
  if (const auto* norm = value.as<ir::Normalize>())
    return norm->kind == ir::NormKind::softmax || norm->kind == ir::NormKind::log_softmax;
  if (const auto* reduce = value.as<ir::Reduce>())
    return reduce->op == ir::ReduceOp::maximum || reduce->op == ir::ReduceOp::minimum;
  return value.is<ir::ArgSort>() || value.is<ir::ArgReduce>();
}

/// The bias and the fill of an attention that is not packed, if it has them.
std::span<const Value> masks_of(const Value& attention) {
  return std::span(attention.inputs()).subspan(ir::Attention::kBiasOperand);
}

class Packer {
 public:
  explicit Packer(const Padding& padding) : padding_(padding) {}

  Values run(const Values& outputs) {
    const Values order = topological_order(outputs);
    if (!find_grid(order)) return outputs;
    for (const Value& value : order) convert(value, forms_.at(value));
    Values results;
    for (const Value& output : outputs) results.push_back(forms_.at(output).whole);
    return results;
  }

 private:
  bool is_masked_attention(const Value& value) const {
    const auto reads_mask = [&](const Value& x) { return forms_.at(x).reads_mask; };
    const auto* attention = value.as<ir::Attention>();
    return attention != nullptr && !attention->band &&
           std::ranges::any_of(masks_of(value), reads_mask);
  }

  // The sizes are taken from attention, since an export need not equate them with the mask's.
  bool find_grid(const Values& order) {
    const auto reads_mask = [&](const Value& x) { return forms_.at(x).reads_mask; };
    for (const Value& value : order) {
      const auto* input = value.as<ir::Input>();
      const bool reads = input != nullptr ? input->index == padding_.mask
                                          : !value.is<ir::Attention>() &&
                                                std::ranges::any_of(value.inputs(), reads_mask);
      forms_[value] = {.whole = value, .reads_mask = reads};
    }
    Values keys;
    for (const Value& value : order) {
      if (is_masked_attention(value)) keys.push_back(value.input(1));
    }
    if (keys.empty()) return false;
    grid_ = {keys.front().dim(0), keys.front().dim(2)};
    // Other inputs of these sizes, such as queries that attend to the tokens, are not padded.
    for (const Value& value : topological_order(keys)) {
      if (value.is<ir::Input>() && value.rank() >= 2 && same(value.dim(0), grid_.batch) &&
          same(value.dim(1), grid_.length))
        forms_.at(value).axes = grid_.at(0, 1);
    }
    // A mask that the model broadcasts or cuts does not list its tokens. Running in full is right
    // for any sizes, so the sample may decide.
    return !grid_.length.is(1) &&
           samples(padding_.rows.shape()) == samples(Shape{grid_.batch, grid_.length});
  }

  void convert(const Value& value, Forms& forms) const {
    if (value.is_constant() || value.inputs().empty()) return;

    const Forms* leader = follow_leader(value, forms);
    const bool multiplies = value.is<ir::MatMul>() || value.is<ir::BlockMatMul>();
    if (value.is<ir::Attention>()) {
      forms.packed = packed_attention(value);
    } else if (leader != nullptr && (multiplies || leader->packed) && !value.is<ir::Gather>()) {
      forms.packed = packed_like(value, *forms.axes, *leader->axes);
    }

    forms.fill = forms.packed && multiplies ? Fill::stand_ins : fill_of(value, leader != nullptr);
    if (forms.packed && forms.fill == Fill::stand_ins && !value.is_view()) {
      forms.whole = unpacked(forms.packed, value.shape(), *forms.axes);
    } else {
      Values inputs;
      for (const Value& input : value.inputs()) inputs.push_back(forms_.at(input).whole);
      if (inputs != value.inputs()) forms.whole = with_inputs(value, std::move(inputs));
    }
    for (const Value& form : {forms.packed, forms.whole}) {
      if (form) form.attribute_to(value.origin());
    }
  }

  /// Sets the axes of `value` by an operand's, a packed one if it can, and returns that operand.
  const Forms* follow_leader(const Value& value, Forms& forms) const {
    const Forms* leader = nullptr;
    for (size_t i = 0; i < value.inputs().size() && (leader == nullptr || !leader->packed); ++i) {
      const Forms& input = forms_.at(value.input(i));
      const auto axes = input.axes ? follow_tokens(value, i, *input.axes, grid_) : std::nullopt;
      if (!axes) continue;
      forms.axes = axes;
      leader = &input;
    }
    return leader;
  }

  Fill worst_fill(const Value& value) const {
    const auto fill = [&](const Value& x) { return forms_.at(x).fill; };
    return fill(std::ranges::max(value.inputs(), {}, fill));
  }

  Fill fill_of_map(const Value& map) const {
    const auto is_mask = [&](const Value& x) {
      return forms_.at(x).reads_mask && forms_.at(x).fill == Fill::exact;
    };
    const bool has_mask = std::ranges::any_of(map.inputs(), is_mask);
    if (map.is(MapOp::multiply)
            ? has_mask
            : (map.is(MapOp::select) || map.is(MapOp::divide)) && is_mask(map.input(0)))
      return Fill::exact;
    const bool adds_mask = has_mask && (map.is(MapOp::add) || map.is(MapOp::subtract));
    return adds_mask ? std::min(worst_fill(map), Fill::outweighed) : worst_fill(map);
  }

  /// Whether `value` takes single tokens, such as each sequence's first, which are then real ones.
  bool picks_tokens(const Value& value) const {
    const std::optional<TokenAxes>& axes = forms_.at(value.input(0)).axes;
    if (!axes) return false;
    const auto is_length = [&](const Dim& size) { return same(size, grid_.length); };
    if (value.is<ir::Gather>())
      return axes->length >= value.rank() && std::ranges::none_of(value.shape(), is_length);
    const auto* slice = value.as<ir::Slice>();
    return slice != nullptr && slice->axis == axes->length && value.dim(slice->axis).is(1);
  }

  /// Refuses a value that would mix stand-ins into the real tokens.
  Fill fill_of(const Value& value, bool is_by_token) const {
    if (value.is<ir::Map>()) return fill_of_map(value);
    if (is_masked_attention(value)) return forms_.at(value.input(0)).fill;
    const Fill worst = worst_fill(value);
    if (worst == Fill::exact || picks_tokens(value)) return Fill::exact;
    const bool only_moves = value.is_view() || value.is<ir::Gather>() || value.is<ir::Concat>();
    if (only_moves) return worst;
    if (is_by_token && !value.is<ir::Attention>()) return Fill::stand_ins;
    if (worst == Fill::outweighed && heeds_only_extremes(value)) return Fill::exact;
    fail(ErrorKind::unsupported,
         "{} may combine tokens without the padding mask, so skipping the padded ones could change "
         "its result; load the model without padding_mask",
         value.origin());
  }

  Value packed_like(const Value& value, TokenAxes axes, TokenAxes source_axes) const {
    Values inputs = value.inputs();
    const bool multiplies = value.is<ir::MatMul>() || value.is<ir::BlockMatMul>();
    for (Value& input : std::span(inputs).first(multiplies ? 1 : inputs.size())) {
      const Forms& forms = forms_.at(input);
      input = forms.packed && forms.axes == source_axes ? forms.packed
                                                        : real_tokens_of(forms.whole, source_axes);
    }
    return apply(packed_primitive(value, axes, source_axes), std::move(inputs), value.dtype(),
                 packed_shape(count(), value.shape(), axes));
  }

  /// No value unless its masks are the same for every query.
  Value packed_attention(const Value& value) const {
    ir::Attention attention = *value.as<ir::Attention>();
    if (!is_masked_attention(value)) return {};
    Values inputs;
    for (const Value& input : std::span(value.inputs()).first(3)) {
      const Forms& forms = forms_.at(input);
      if (!forms.packed || forms.axes != grid_.at(0, 2)) return {};
      const Value lines = reshape(forms.packed, {1, count(), input.dim(1), input.dim(3)});
      inputs.push_back(permute(lines, {0, 2, 1, 3}));
    }
    for (const Value& whole : masks_of(value)) {
      const Value mask = unbroadcast(forms_.at(whole).whole);
      if (!mask.dim(2).is(1)) return {};
      const Value by_key = real_tokens_of(
          broadcast_to(mask, {grid_.batch, mask.dim(1), 1, grid_.length}), grid_.at(0, 3));
      const Value by_head = permute(reshape(by_key, {1, count(), mask.dim(1), 1}), {0, 2, 3, 1});
      inputs.push_back(broadcast_to(by_head, {1, value.dim(2), count(), count()}));
    }
    inputs.push_back(padding_.starts);
    attention.longest_sequence = grid_.length;
    const Shape shape{1, count(), value.dim(2), value.dim(3)};
    return reshape(apply(attention, std::move(inputs), value.dtype(), shape),
                   packed_shape(count(), value.shape(), grid_.at(0, 1)));
  }

  const Dim& count() const { return padding_.tokens.dim(1); }

  /// `x` as `[1, its other axes..., batch, length]`.
  Value with_tokens_last(const Value& x, TokenAxes axes) const {
    ir::Axes order = ir::identity_order(x.rank());
    std::erase_if(order, [&](int axis) { return axes.contain(axis); });
    if (!axes.are_merged()) order.push_back(axes.batch);
    order.push_back(axes.length);
    Shape shape = packed_shape(1, x.shape(), axes);
    shape.push_back(axes.is_length_major ? grid_.length : grid_.batch);
    shape.push_back(axes.is_length_major ? grid_.batch : grid_.length);
    const Value split = reshape(permute(x, order), shape);
    return axes.is_length_major ? move_axis(split, split.rank() - 1, split.rank() - 2) : split;
  }

  Value real_tokens_of(const Value& whole, TokenAxes axes) const {
    const Value& source = unbroadcast(whole);
    const Shape result = packed_shape(count(), whole.shape(), axes);
    if (source.dim(axes.batch).is(1) && source.dim(axes.length).is(1))
      return broadcast_to(reshape(source, packed_shape(1, source.shape(), axes)), result);
    Shape shape = source.shape();
    for (const int axis : {axes.batch, axes.length}) shape[axis] = whole.dim(axis);
    Shape column(result.size(), 1);
    column.front() = count();
    const auto index = [&](int row) { return reshape(slice(padding_.tokens, 0, row, 1), column); };
    const Value table = with_tokens_last(broadcast_to(source, shape), axes);
    return broadcast_to(gather(table, {index(0), index(1)}), result);
  }

  Value unpacked(const Value& packed, const Shape& shape, TokenAxes axes) const {
    const Shape grid{grid_.batch, grid_.length};
    Value rows = gather(padding_.rows, {ir::positions(grid, 0), ir::positions(grid, 1)});
    if (axes.is_length_major || axes.length < axes.batch) rows = permute(rows, {1, 0});
    Shape row_shape(shape.size(), 1), table_shape = shape;
    for (const int axis : {axes.batch, axes.length}) {
      row_shape[axis] = shape[axis];
      table_shape[axis] = 1;
    }
    table_shape.push_back(count());
    rows = reshape(rows, row_shape);
    const Value table = reshape(move_axis(packed, 0, packed.rank() - 1), table_shape);
    return gather(table, {rows});
  }

  const Padding& padding_;
  TokenGrid grid_;
  ir::ValueMap<Forms> forms_;
};

}  // namespace

Values skip_padding(const Values& outputs, const Padding& padding) {
  return Packer(padding).run(outputs);
}

}  // namespace headrace::passes
