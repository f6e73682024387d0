#include "lower/composite.h"

#include <algorithm>
#include <utility>

#include "base/elements.h"
#include "base/symbolic/symbols.h"
#include "ir/build.h"
#include "ir/simplify.h"
#include "ir/storage.h"

namespace headrace::lower {

using ir::Value;

Value labelled(const Value& storage, DType dtype) {
  expect(storage.dtype() == storage_type(dtype), "the type's own storage");
  return is_small(dtype) ? Value(ir::Reshape{}, {storage}, dtype, storage.shape()) : storage;
}

Value sequence_of(std::vector<Value> items) {
  return {ir::Concat{0}, std::move(items), DType::sequence, {}};
}

Value none() { return {ir::Concat{0}, {}, DType::none, {}}; }

bool is_composite(const Value& x) {
  return !is_computable(x.dtype()) && !x.is<ir::Input>() && !x.is<ir::Constant>();
}

Value with_short_sizes(const Value& x, int most_atoms) {
  if (!is_computable(x.dtype())) return x;
  const auto* sizes = x.as<ir::Sizes>();
  const Shape& dims = sizes != nullptr ? sizes->values : x.shape();
  const auto is_long = [&](const Dim& dim) { return is_longer_than(dim, most_atoms); };
  if (std::ranges::none_of(dims, is_long)) return x;
  Shape shortened;
  for (const Dim& dim : dims)
    shortened.push_back(is_long(dim) ? dim.polynomial()->owner->abbreviate(dim) : dim);
  if (sizes != nullptr) return ir::apply(ir::Sizes{shortened}, {}, x.dtype(), x.shape());
  return {ir::Reshape{}, {x}, x.dtype(), shortened};
}

Value any_input(int index, DType dtype, Shape shape) {
  if (dtype == DType::none) return none();
  return labelled(ir::input(index, storage_type(dtype), std::move(shape)), dtype);
}

Value any_weight(const Tensor& tensor, int64_t ordinal) {
  const DType dtype = tensor.dtype();
  const DType storage = storage_type(dtype);
  if (is_computable(storage)) {
    return labelled(ir::weight(reinterpreted(tensor, storage), ordinal), dtype);
  }
  return ir::stored(tensor, key_of("weight", ordinal));
}

}  // namespace headrace::lower
