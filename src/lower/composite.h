// Values of the types that primitives do not compute on. They exist only while lowering, and no
// Program holds one:
//
//   a small float or integer   its bits, a byte each, under a label
//   a sequence of known length its items
//   an empty optional          nothing
//   anything else              an `Input` or `Constant`, which only opaque steps read
#pragma once

#include <vector>

#include "base/dtype.h"
#include "ir/value.h"

namespace headrace::lower {

/// Floats of up to 8 bits, and integers of fewer.
inline bool is_small(DType dtype) { return !is_computable(dtype) && size_of(dtype) == 1; }

/// The type that primitives see in place of `dtype`.
inline DType storage_type(DType dtype) {
  if (!is_small(dtype)) return dtype;
  return dtype == DType::i4 || dtype == DType::i2 ? DType::i8 : DType::u8;
}

/// `storage`, of `storage_type(dtype)`, as a value of `dtype`.
ir::Value labelled(const ir::Value& storage, DType dtype);
inline const ir::Value& storage_of(const ir::Value& x) {
  return is_small(x.dtype()) ? x.input(0) : x;  // NOLINT(*-const-ref-from-parameter)
}

ir::Value sequence_of(std::vector<ir::Value> items);
ir::Value none();

/// Whether `x` is made of other values, its `inputs()`, by one of the functions above.
bool is_composite(const ir::Value& x);
inline bool has_known_items(const ir::Value& x) {
  return x.dtype() == DType::sequence && is_composite(x);
}

/// `x` with `change` applied to each of its parts that is not composite.
template <class Change>
ir::Value with_parts(const ir::Value& x, const Change& change) {
  if (!is_composite(x)) return change(x);
  std::vector<ir::Value> parts;
  for (const ir::Value& part : x.inputs()) parts.push_back(with_parts(part, change));
  return is_small(x.dtype()) ? labelled(parts[0], x.dtype())
                             : ir::Value(x.primitive(), std::move(parts), x.dtype(), {});
}

/// `x` with a symbol in place of each size whose expression has grown long. One can double in
/// length with every node, and would then take for ever to evaluate.
ir::Value with_short_sizes(const ir::Value& x, int most_atoms = 256);

/// `ir::input` and `ir::weight`, for any type.
ir::Value any_input(int index, DType dtype, Shape shape);
ir::Value any_weight(const Tensor& tensor, int64_t ordinal);

}  // namespace headrace::lower
