// A value that has an element or more for each token may be computed *packed*: as
// `[real tokens, its other axes...]`. Products are, and so is whatever follows from them token by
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

struct Forms {
  Value whole;
  Value packed = {};
  std::optional<TokenAxes> axes = std::nullopt;
  bool reads_mask = false;  ///< Other than by way of attention.
  /// The mask has been applied since the last product, so its padded places may have a meaning.
  bool is_masked = false;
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
    return value.is<ir::Attention>() && value.inputs().size() > 3 &&
           forms_.at(value.input(3)).reads_mask;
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
    const auto attention =
        std::ranges::find_if(order, [&](const Value& x) { return is_masked_attention(x); });
    if (attention == order.end()) return false;
    grid_ = {attention->input(1).dim(0), attention->input(1).dim(2)};
    return !grid_.length.is(1);
  }

  void convert(const Value& value, Forms& forms) const {
    if (value.is<ir::Input>() && value.rank() >= 2 && same(value.dim(0), grid_.batch) &&
        same(value.dim(1), grid_.length)) {
      forms.axes = grid_.at(0, 1);
    }
    if (value.is_constant() || value.inputs().empty()) return;

    const Forms* leader = follow_leader(value, forms);
    const bool multiplies = value.is<ir::MatMul>() || value.is<ir::BlockMatMul>();
    if (value.is<ir::Attention>() || leader == nullptr) require_masking(value);
    if (value.is<ir::Attention>()) {
      forms.packed = packed_attention(value);
    } else if (leader != nullptr && (multiplies || leader->packed) && !value.is<ir::Gather>()) {
      forms.packed = packed_like(value, *forms.axes, *leader->axes);
    }

    const auto is_masked = [&](const Value& x) {
      const Forms& input = forms_.at(x);
      return input.packed ? input.is_masked : input.reads_mask;
    };
    forms.is_masked = (value.is_view() || value.is<ir::Map>() || value.is<ir::Concat>()) &&
                      std::ranges::any_of(value.inputs(), is_masked);
    if (forms.packed && !forms.is_masked && !value.is_view()) {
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

  /// Refuses a value that would mix what was never computed into the real tokens.
  void require_masking(const Value& value) const {
    const auto is_hollow = [&](const Value& x) {
      return forms_.at(x).packed && !forms_.at(x).is_masked;
    };
    const bool only_moves = value.is_view() || value.is<ir::Gather>() || value.is<ir::Concat>();
    if (only_moves || is_masked_attention(value) || std::ranges::none_of(value.inputs(), is_hollow))
      return;
    fail(ErrorKind::unsupported,
         "{} combines tokens without the padding mask, so skipping the padded ones would change "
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

  /// No value unless the bias is the same for every query.
  Value packed_attention(const Value& value) const {
    ir::Attention attention = *value.as<ir::Attention>();
    if (!is_masked_attention(value) || attention.causal_offset) return {};
    Values inputs;
    for (const Value& input : std::span(value.inputs()).first(3)) {
      const Forms& forms = forms_.at(input);
      if (!forms.packed || forms.axes != grid_.at(0, 2)) return {};
      const Value lines = reshape(forms.packed, {1, count(), input.dim(1), input.dim(3)});
      inputs.push_back(permute(lines, {0, 2, 1, 3}));
    }
    const Value bias = unbroadcast(forms_.at(value.input(3)).whole);
    if (!bias.dim(2).is(1)) return {};
    const Value by_key = real_tokens_of(
        broadcast_to(bias, {grid_.batch, bias.dim(1), 1, grid_.length}), grid_.at(0, 3));
    const Value by_head = permute(reshape(by_key, {1, count(), bias.dim(1), 1}), {0, 2, 3, 1});
    inputs.push_back(broadcast_to(by_head, {1, value.dim(2), count(), count()}));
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

  /// With zeros at the padded places, so that no sequence sees another's values.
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
    return select(map(MapOp::less, {rows, ir::integer_scalar(0)}), ir::scalar(0, packed.dtype()),
                  gather(table, {rows}));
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
