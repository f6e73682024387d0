#include "lower/composite.h"

#include <utility>

#include "base/elements.h"
#include "ir/build.h"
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
