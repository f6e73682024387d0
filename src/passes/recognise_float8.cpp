#include <algorithm>
#include <optional>

#include "base/dtype.h"
#include "base/elements.h"
#include "ir/build.h"
#include "ir/reference.h"
#include "ir/simplify.h"
#include "passes/passes.h"

namespace headrace::passes {
namespace {

/// Encodings in float8 E4M3, times a float32 scale of the same shape.
struct Scaled {
  Value bytes;
  Value scale;
};

bool is_zeros(const Value& x) {
  const Value& source = unbroadcast(x);
  return source.is_constant() &&
         std::ranges::all_of(to_reals(ir::evaluate(source)), [](double n) { return n == 0; });
}

Value bytes_behind(const Value& x) {
  if (x.is(MapOp::subtract) && is_zeros(x.input(1))) return bytes_behind(x.input(0));
  const bool decodes = x.is(MapOp::from_e4m3) && x.input(0).is(MapOp::cast) &&
                       x.input(0).input(0).dtype() == DType::u8;
  return decodes ? x.input(0).input(0) : Value();
}

std::optional<Scaled> as_scaled(const Value& x) {
  if (x.is_view()) {
    const auto inner = as_scaled(x.input(0));
    if (!inner) return std::nullopt;
    return Scaled{view_like(x, inner->bytes), view_like(x, inner->scale)};
  }
  if (x.is(MapOp::cast) && x.input(0).dtype() == DType::f32) return as_scaled(x.input(0));
  if (x.dtype() != DType::f32) return std::nullopt;
  const bool is_scaled = x.is(MapOp::multiply);
  const Value bytes = bytes_behind(is_scaled ? x.input(0) : x);
  if (!bytes) return std::nullopt;
  return Scaled{bytes, is_scaled ? x.input(1) : broadcast_to(ir::scalar(1, DType::f32), x.shape())};
}

Value recognise(const Value& value) {
  if (!value.is<ir::MatMul>() || value.rank() != 2 || value.is_constant() ||
      accumulation_type(value.dtype()) != DType::f32 || !value.input(1).is_constant()) {
    return {};
  }
  const auto x = as_scaled(value.input(0)), weights = as_scaled(value.input(1));
  if (!x || !weights || !unbroadcast(x->scale).dim(1).is(1) ||
      !unbroadcast(weights->scale).dim(0).is(1))
    return {};
  const Value sums = apply(ir::MatMul{}, {x->bytes, weights->bytes}, DType::f32, value.shape());
  return cast(sums * (unbroadcast(x->scale) * unbroadcast(weights->scale)), value.dtype());
}

}  // namespace

Values recognise_float8(const Values& outputs) { return rewrite(outputs, recognise); }

}  // namespace headrace::passes
