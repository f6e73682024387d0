#include "passes/concat_slices.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "passes/positions.h"
#include "passes/strides.h"

namespace headrace::passes {
namespace {

int axis_of(const Value& concat) { return concat.as<ir::Concat>()->axis; }

/// Element `n` identifies the join of the first `n + 1` inputs.
std::vector<Key> prefix_keys(const Value& concat) {
  std::vector<Key> keys;
  Key key = key_of(axis_of(concat));
  for (const Value& part : concat.inputs()) {
    key = key_of(key, part);
    keys.push_back(key);
  }
  return keys;
}

// The parts of a Concat whose axes have been split or merged would be no slices of the whole.
bool regroups_concat(const Value& view) {
  const auto long_axes = [](Shape shape) {
    std::erase_if(shape, [](const Dim& size) { return size.is(1); });
    return shape;
  };
  return view.is<ir::Reshape>() && view_base(view).is<ir::Concat>() &&
         !same(long_axes(view.shape()), long_axes(view.input(0).shape()));
}

// PyTorch's dense blocks join all earlier layers anew for each layer.
Values with_longest_prefix(const Value& concat, const std::unordered_map<Key, Value>& concats) {
  const std::vector<Key> keys = prefix_keys(concat);
  const Values& inputs = concat.inputs();
  for (int64_t count = std::ssize(inputs) - 1; count > 1; --count) {
    const auto prefix = concats.find(keys[count - 1]);
    if (prefix == concats.end()) continue;
    Values parts{prefix->second};
    parts.insert(parts.end(), inputs.begin() + count, inputs.end());
    return parts;
  }
  return inputs;
}

}  // namespace

ConcatSlices::ConcatSlices(const Uses& uses, const Fusion& fusion,
                           const std::unordered_set<Key>& rematerialised, const ir::Target& target)
    : uses_(uses), fusion_(fusion), rematerialised_(rematerialised), target_(target) {
  Values concats;
  std::unordered_map<Key, Value> by_inputs;
  for (const Value& value : uses.order()) {
    if (!value.is<ir::Concat>() || !fusion.is_root(value)) continue;
    concats.push_back(value);
    by_inputs.emplace(prefix_keys(value).back(), value);
  }
  // Each comes before those that it contains, so that its own home is settled when its turn comes.
  std::ranges::stable_sort(concats, std::greater<>(), [](const Value& concat) {
    return std::pair(concat.depth(), concat.inputs().size());
  });
  for (const Value& concat : concats) place_parts(concat, with_longest_prefix(concat, by_inputs));
}

ConcatSlices::Home ConcatSlices::home_of(const Value& value) const {
  const Home* home = homes_.find(value);
  return home != nullptr ? *home : Home{value, ir::dense_layout(value.shape())};
}

void ConcatSlices::place_parts(const Value& concat, const Values& parts) {
  const auto [whole, layout] = home_of(concat);
  const int axis = axis_of(concat);
  std::vector<PlacedPart> placed;
  Dim start = 0;
  for (const Value& part : parts) {
    const ir::Layout slice = sliced(layout, axis, start, part.dim(axis));
    placed.push_back({part, slice, try_to_place(part, {whole, slice})});
    start = start + part.dim(axis);
  }
  parts_[concat] = std::move(placed);
}

bool ConcatSlices::try_to_place(const Value& part, const Home& slice) {
  if (part.is_view()) {
    const auto layout = source_layout(part, slice.layout);
    return layout && !regroups_concat(part) && try_to_place(part.input(0), {slice.whole, *layout});
  }
  if (homes_.contains(part) || !can_write_slice(part) ||
      !has_fast_rows(slice.layout, part.dtype(), target_) ||
      !suits_readers(part, slice.layout, ir::dense_layout(part.shape()))) {
    return false;
  }
  homes_[part] = slice;
  return true;
}

bool ConcatSlices::can_write_slice(const Value& value) const {
  if (!fusion_.is_root(value) || as_positions(value) || rematerialised_.contains(value.key()))
    return false;
  const Value core = fusion_.core_of(value);
  return !core || has_epilogue(core) || core.is<ir::Concat>();
}

/// Whether nothing that could take `value` as `dense` has it would need a copy of it at `layout`.
bool ConcatSlices::suits_readers(const Value& value, const ir::Layout& layout,
                                 const ir::Layout& dense) const {
  const auto suits = [&](const Value& reader) {
    if (reader.is_view()) {
      const auto dense_view = view_layout(reader, dense);
      if (!dense_view) return true;
      const auto view = view_layout(reader, layout);
      return view && suits_readers(reader, *view, *dense_view);
    }
    if (is_elementwise(reader) || has_prologue(reader) || reader.is<ir::Concat>()) return true;
    for (size_t k = 0; k < reader.inputs().size(); ++k) {
      if (reader.input(k) == value && reads_in_place(reader, k, dense, target_) &&
          !reads_in_place(reader, k, layout, target_)) {
        return false;
      }
    }
    return true;
  };
  return !uses_.is_output(value) && std::ranges::all_of(uses_.users(value), suits);
}

}  // namespace headrace::passes
