#include "ir/storage.h"

#include <memory>
#include <vector>

#include "base/dtype.h"
#include "ir/build.h"
#include "ir/reference.h"
#include "ir/simplify.h"

namespace headrace::ir {
namespace {

constexpr int kDeepestUndone = 16;

bool is_lossless_cast(const Value& value) {
  if (!value.is(MapOp::cast)) return false;
  const DType from = value.input(0).dtype();
  const DType to = value.dtype();
  return (is_half(from) && to == DType::f32) ||
         (is_integer(from) && is_integer(to) && size_of(from) <= size_of(to));
}

}  // namespace

Tensor Storage::elements() const {
  if (const std::scoped_lock lock(mutex_); !recall_) return elements_;
  return recall_();
}

void Storage::replace_with(Recall recall) {
  const std::scoped_lock lock(mutex_);
  if (recall_) return;
  recall_ = std::move(recall);
  elements_ = {};
}

Value stored(Tensor elements, Key identity, bool is_weight) {
  const DType dtype = elements.dtype();
  Shape shape = to_dims(elements.shape());
  return {Constant{std::make_shared<Storage>(std::move(elements)), identity, is_weight},
          {},
          dtype,
          std::move(shape)};
}

void release_sources(const Value& constant, const Recall& recall) {
  // Small constants are read all through lowering, and cost nothing to keep.
  if (constant.element_count().sample() <= kMostFoldedElements) return;
  if (constant.depth() > kDeepestUndone) return;
  // `source` is `inverse` of the constant, and of `other` if that is given.
  const auto undo = [&](const Value& source, Primitive inverse, const Value& other = {}) {
    release_sources(source, [recall, inverse = std::move(inverse), other, dtype = source.dtype(),
                             shape = samples(source.shape())] {
      std::vector<Tensor> operands{recall()};
      if (other) operands.push_back(evaluate(other));
      return run_primitive(inverse, operands, dtype, shape, {});
    });
  };
  if (const auto* leaf = constant.as<Constant>()) {
    leaf->storage->replace_with(recall);
  } else if (constant.is<Reshape>() || is_lossless_cast(constant)) {
    undo(constant.input(0), constant.primitive());
  } else if (const auto* permute = constant.as<Permute>()) {
    undo(constant.input(0), Permute{inverse_order(permute->order)});
  } else if (constant.is(MapOp::bit_xor) && uniform_number(constant.input(1))) {
    undo(constant.input(0), constant.primitive(), constant.input(1));
  } else if (const auto* concat = constant.as<Concat>()) {
    Dim start = 0;
    for (const Value& part : constant.inputs()) {
      undo(part, Slice{concat->axis, start, 1});
      start = start + part.dim(concat->axis);
    }
  }
}

}  // namespace headrace::ir
