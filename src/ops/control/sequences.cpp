// Sequences and optionals. A sequence whose items are known while lowering, as when an exporter
// spells a split or a stack with one, leaves nothing to run. Any other is the work of opaque steps.
#include <algorithm>
#include <array>
#include <utility>

#include "base/elements.h"
#include "ir/simplify.h"
#include "lower/arrays.h"
#include "lower/composite.h"
#include "lower/moves.h"
#include "ops/families.h"

namespace headrace::ops {
namespace {

/// `position` counted from the front of `length` items. If it `inserts`, the end is allowed too.
int64_t resolve_position(int64_t position, size_t length, bool inserts = false) {
  const auto size = static_cast<int64_t>(length);
  if (position < -size || position > (inserts ? size : size - 1)) {
    fail(ErrorKind::invalid_argument, "position {} is out of range for a sequence of {} items",
         position, size);
  }
  return position < 0 ? position + size : position;
}

/// Whether the items of input 0, and the position in input `index` if there is one, are known.
bool is_known(const Node& node, size_t index) {
  return has_known_items(node.input(0, DType::sequence)) &&
         (!node.has_input(index) || node.input(index).is_constant());
}

/// Each insertion copies the list of known items, which past this length costs more than a step.
bool is_cheap_to_extend(const Value& sequence) {
  constexpr size_t kLongest = 4096;
  return sequence.inputs().size() < kLongest;
}

int64_t known_position(const Node& node, size_t index, int64_t fallback) {
  return node.has_input(index) ? node.size(node.input(index)).sample() : fallback;
}

int64_t given_position(const Tensor& position, int64_t fallback) {
  return position.dtype() == DType::none ? fallback : only_integer(position, "the position");
}

template <class Items, class Item>
void require_item_type(const Items& items, const Item& item) {
  if (item.dtype() == DType::sequence)
    fail(ErrorKind::invalid_model, "a sequence cannot be put in a sequence");
  if (items.empty() || items.front().dtype() == item.dtype()) return;
  fail(ErrorKind::invalid_argument, "a sequence of {} cannot hold {}", items.front().dtype(),
       item.dtype());
}

Value lower_empty(const Node& /*node*/) { return sequence_of({}); }

Value lower_construct(const Node& node) {
  const Values& items = node.any_inputs();
  for (size_t i = 0; i < items.size(); ++i) require_item_type(items, node.any_input(i));
  return sequence_of(items);
}

Value lower_length(const Node& node) {
  const Value& sequence = node.input(0, DType::sequence);
  if (has_known_items(sequence)) return ir::integer_scalar(std::ssize(sequence.inputs()));
  const auto step = [](std::span<const Tensor> inputs, StepContext& /*context*/) {
    return Tensors{from_integers(DType::i64, {}, std::array{std::ssize(inputs[0].items())})};
  };
  return node.run({step}, {sequence}).front();
}

Value lower_at(const Node& node) {
  const Value& sequence = node.any_input(0);
  const Value& position = node.input(1);
  if (is_known(node, 1)) {
    return sequence.input(resolve_position(known_position(node, 1, 0), sequence.inputs().size()));
  }
  const auto step = [](std::span<const Tensor> inputs, StepContext& /*context*/) {
    const std::span<const Tensor> items = inputs[0].items();
    return Tensors{items[resolve_position(given_position(inputs[1], 0), items.size())]};
  };
  return node.run({step}, {sequence, position}).front();
}

template <class Item>
std::vector<Item> with_item(std::vector<Item> items, int64_t position, const Item& item) {
  items.insert(items.begin() + resolve_position(position, items.size(), /*inserts=*/true), item);
  return items;
}

template <class Item>
std::vector<Item> without_item(std::vector<Item> items, int64_t position) {
  items.erase(items.begin() + resolve_position(position, items.size()));
  return items;
}

Value lower_insert(const Node& node) {
  const Value &sequence = node.any_input(0), &item = node.any_input(1);
  if (is_known(node, 2) && is_cheap_to_extend(sequence)) {
    const Values& items = sequence.inputs();
    require_item_type(items, item);
    return sequence_of(with_item(items, known_position(node, 2, std::ssize(items)), item));
  }
  const auto step = [](std::span<const Tensor> inputs, StepContext& /*context*/) {
    const std::span<const Tensor> items = inputs[0].items();
    require_item_type(items, inputs[1]);
    const int64_t position = given_position(inputs[2], std::ssize(items));
    if (position == std::ssize(items)) return Tensors{inputs[0].appended(inputs[1])};
    return Tensors{Tensor::sequence(with_item({items.begin(), items.end()}, position, inputs[1]))};
  };
  const Opaque insert{step, {Side::host, Side::anywhere, Side::host}};
  return node.run(insert, {sequence, item, node.optional_input(2)}).front();
}

Value lower_erase(const Node& node) {
  const Value& sequence = node.any_input(0);
  if (is_known(node, 1)) {
    return sequence_of(without_item(sequence.inputs(), known_position(node, 1, -1)));
  }
  const auto step = [](std::span<const Tensor> inputs, StepContext& /*context*/) {
    const Tensors items(inputs[0].items().begin(), inputs[0].items().end());
    return Tensors{Tensor::sequence(without_item(items, given_position(inputs[1], -1)))};
  };
  return node.run({step}, {sequence, node.optional_input(1)}).front();
}

/// The lengths of the pieces of an axis of `size`. `split` is a list of them, or else one for all.
template <class Size>
std::vector<Size> piece_lengths(const Size& size, std::vector<Size> split, bool is_list) {
  Size rest = size;
  const auto takes = [&](const Size& length) {
    if (length < 0 || length > rest) return false;
    rest = rest - length;
    return true;
  };
  const bool fits = is_list ? std::ranges::all_of(split, takes) && rest == 0 : split.front() > 0;
  if (!fits) fail(ErrorKind::invalid_argument, "cannot split an axis of {} by {}", size, split);
  if (is_list) return split;
  std::vector<Size> lengths;
  for (; rest > 0; rest = rest - lengths.back()) {
    lengths.push_back(std::min(rest, split.front()));
  }
  return lengths;
}

Value lower_split(const Node& node) {
  constexpr int64_t kMostKnownItems = 256;
  const Value& x = node.any_input(0);
  const Value split = node.has_input(1) ? node.input(1) : ir::integer_scalar(1);
  require_rank(split, "split", 0, 1);
  const int axis = node.axis_attr("axis", x.rank(), 0);
  const bool is_list = split.rank() == 1;
  // PyTorch spells `unbind` with a split of 1, and expects `keepdims` to count there too.
  const bool squeezes = !node.flag_attr("keepdims", true) && !is_list && node.size(split) == 1;
  const Dim& size = x.dim(axis);
  const auto known = ir::known_sizes(split);
  const bool few = known && (is_list || (size.is_constant() && split.is_constant() &&
                                         size.sample() / kMostKnownItems <= known->front()));
  if (few && is_computable(x.dtype())) {
    Values items;
    Dim start = 0;
    for (const Dim& length : piece_lengths(size, *known, is_list)) {
      const Value piece = slice(x, axis, std::exchange(start, start + length), length);
      items.push_back(squeezes ? squeeze(piece, axis) : piece);
    }
    return sequence_of(std::move(items));
  }
  const auto step = [=](std::span<const Tensor> inputs, StepContext& /*context*/) {
    Integers shape = inputs[0].shape();
    const Integers lengths = piece_lengths(shape[axis], to_integers(inputs[1]), is_list);
    shape.erase(shape.begin() + axis);
    Tensors items;
    int64_t start = 0;
    for (const int64_t length : lengths) {
      const Tensor piece = block_of(inputs[0], axis, std::exchange(start, start + length), length);
      items.push_back(squeezes ? piece.reshaped(shape) : piece);
    }
    return Tensors{Tensor::sequence(std::move(items))};
  };
  return node.run({step, {axis == 0 ? Side::anywhere : Side::host, Side::host}}, {x, split})
      .front();
}

Tensors stacked_items(std::span<const Tensor> items, StepContext& context) {
  Stack stack(std::ssize(items));
  for (const Tensor& item : items) stack.push(item, context);
  return {stack.result()};
}

Value lower_concat(const Node& node) {
  const Value& sequence = node.input(0, DType::sequence);
  const auto axis = node.attr<int64_t>("axis");
  const bool stacks = node.flag_attr("new_axis");
  Values items = has_known_items(sequence) ? sequence.inputs() : Values();
  if (!items.empty() && is_computable(items.front().dtype())) {
    for (Value& item : items) {
      if (stacks) item = unsqueeze(item, resolve_axis(axis, item.rank() + 1));
    }
    return concat(items, resolve_axis(axis, items.front().rank()));
  }
  const auto step = [=](std::span<const Tensor> inputs, StepContext& context) {
    const std::span<const Tensor> parts = inputs[0].items();
    if (parts.empty()) fail(ErrorKind::invalid_argument, "the sequence is empty");
    if (stacks) return stacked_items(parts, context);
    const auto rank = static_cast<int>(parts.front().shape().size());
    return Tensors{joined(parts, resolve_axis(axis, rank), context)};
  };
  const Value whole = node.run({step}, {sequence}).front();
  return stacks ? with_axis_moved(node, whole, 0, resolve_axis(axis, whole.rank())) : whole;
}

// A Program is compiled for one type of each input, so whether an optional is empty is known.
bool has_element(const Node& node) {
  return node.has_input(0) && node.any_input(0).dtype() != DType::none;
}

Value lower_optional(const Node& node) { return has_element(node) ? node.any_input(0) : none(); }

Value lower_has_element(const Node& node) {
  return ir::integer_scalar(has_element(node) ? 1 : 0, DType::boolean);
}

Value lower_get_element(const Node& node) {
  if (!has_element(node)) fail(ErrorKind::invalid_argument, "the optional is empty");
  return node.any_input(0);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"ConcatFromSequence", lower_concat, 1, "axis new_axis"},
    {"Optional", lower_optional, 1, "type"},
    {"OptionalGetElement", lower_get_element},
    {"OptionalHasElement", lower_has_element},
    {"SequenceAt", lower_at, 2},
    {"SequenceConstruct", lower_construct, kVariadic},
    {"SequenceEmpty", lower_empty, 0, "dtype"},
    {"SequenceErase", lower_erase, 2},
    {"SequenceInsert", lower_insert, 3},
    {"SequenceLength", lower_length},
    {"SplitToSequence", lower_split, 2, "axis keepdims"},
});

}  // namespace

std::span<const Operator> sequence_operators() { return kOperators; }

}  // namespace headrace::ops
