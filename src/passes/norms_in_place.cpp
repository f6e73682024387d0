#include "passes/norms_in_place.h"

#include "base/dtype.h"
#include "ir/build.h"

namespace headrace::passes {
namespace {

/// With fewer pixels, the further steps cost more than the copies that they save.
constexpr int64_t kFewestPixels = 1024;

bool moves_channels_first(const Value& x) {
  if (!x.is<ir::Permute>()) return false;
  ir::Axes order = ir::identity_order(x.rank() - 1);
  order.insert(order.begin() + 1, x.rank() - 1);
  return x.as<ir::Permute>()->order == order;
}

}  // namespace

Value normalized_in_place(const Value& value) {
  const auto* norm = value.as<ir::Normalize>();
  if (norm == nullptr || norm->kind != ir::NormKind::standard || value.rank() != 3) return {};
  const Value& image = value.input(0).is<ir::Reshape>() ? value.input(0).input(0) : value.input(0);
  if (!moves_channels_first(image)) return {};
  const Value& x = image.input(0);
  const Dim& batch = x.dim(0);
  const Dim& channels = x.dim(-1);
  const Dim& groups = value.dim(1);
  const Dim pixels = product(std::span(image.shape()).subspan(2));
  if (!same(batch, value.dim(0)) || !channels.is_constant() || !groups.is_constant() ||
      groups.is(0) || channels.sample() % groups.sample() != 0 ||
      provably_at_most(pixels, kFewestPixels - 1)) {
    return {};
  }

  // Each pass sees `x` in a shape of its own, so that they share no value which would be stored.
  const Dim members = floor_div(channels, groups);
  const auto seen_as = [&](const Shape& shape) {
    return cast(reshape(x, shape), accumulation_type(x.dtype()));
  };
  const auto group_mean = [](const Value& y) { return mean(mean(y, {1}), {y.rank() - 1}); };
  const Value centre = group_mean(seen_as({batch, pixels, groups, members}));
  const Value deviation = seen_as({batch, pixels, 1, groups, members}) - unsqueeze(centre, 1);
  const Value gain = 1 / map(MapOp::sqrt, {group_mean(deviation * deviation) + norm->epsilon});
  const auto by_channel = [&](const Value& by_group) {
    Shape shape(x.rank(), 1);
    shape.front() = batch;
    shape.back() = channels;
    return reshape(broadcast_to(reshape(by_group, {batch, groups, 1}), {batch, groups, members}),
                   shape);
  };
  const Value y = cast((seen_as(x.shape()) - by_channel(centre)) * by_channel(gain), x.dtype());
  const Value moved = view_like(image, y);
  return image == value.input(0) ? moved : view_like(value.input(0), moved);
}

}  // namespace headrace::passes
