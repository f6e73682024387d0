#include "passes/joined_picks.h"

#include <algorithm>
#include <cstdlib>

#include "ir/build.h"
#include "ir/simplify.h"

namespace headrace::passes {
namespace {

using ir::Value;

/// Whether `value` is a resampling that only copies elements.
bool picks(const Value& value) {
  return value.is<ir::Resample>() && value.input(1).dim(1).is(1) &&
         ir::uniform_number(value.input(2)) == 1;
}

int axis_of(const Value& resample) { return resample.as<ir::Resample>()->axis; }

}  // namespace

Value with_joined_picks(const Value& value) {
  constexpr int64_t kFewestChannels = 16;  // With fewer, the joint table would outweigh the image.
  if (!picks(value)) return {};
  const Value& between = value.input(0);
  const Value& first = between.is(ir::MapOp::cast) ? between.input(0) : between;
  if (!picks(first) || first.input(0).dtype() != between.dtype() ||
      std::abs(axis_of(first) - axis_of(value)) != 1) {
    return {};
  }
  const int axis = std::min(axis_of(first), axis_of(value));
  if (!provably_at_most(kFewestChannels, product(std::span(value.shape()).subspan(axis + 2))))
    return {};
  const Value& x = first.input(0);
  const Value& rows = (axis_of(first) == axis ? first : value).input(1);
  const Value& columns = (axis_of(first) == axis ? value : first).input(1);
  const Value pixels = rows * ir::size_scalar(x.dim(axis + 1)) + permute(columns, {1, 0});
  const Value picked =
      resample(merge_axes(x, axis, axis + 2), axis, unsqueeze(merge_axes(pixels, 0, 2), 1),
               ir::scalar(1, value.dtype()));
  return apply(ir::Reshape{}, {picked}, value.dtype(), value.shape());
}

}  // namespace headrace::passes
