#include "passes/token_axes.h"

#include "ir/build.h"

namespace headrace::passes {
namespace {

Dim stride_of(const Value& value, int axis) {
  return product(std::span(value.shape()).subspan(axis + 1));
}

std::optional<int> find_axis(const Value& value, const Dim& size, const Dim& stride) {
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (same(value.dim(axis), size) && same(stride_of(value, axis), stride)) return axis;
  }
  return std::nullopt;
}

// A reshape keeps the distances between elements.
std::optional<TokenAxes> through_reshape(const Value& value, TokenAxes axes,
                                         const TokenGrid& grid) {
  Dim batch_stride = stride_of(value.input(0), axes.batch);
  Dim length_stride = stride_of(value.input(0), axes.length);
  if (axes.are_merged() && axes.is_length_major) length_stride = length_stride * grid.batch;
  if (axes.are_merged() && !axes.is_length_major) batch_stride = batch_stride * grid.length;

  const auto batch = find_axis(value, grid.batch, batch_stride);
  const auto length = find_axis(value, grid.length, length_stride);
  if (batch && length) return grid.at(*batch, *length);
  const bool is_batch_major = same(batch_stride, length_stride * grid.length);
  if (!is_batch_major && !same(length_stride, batch_stride * grid.batch)) return std::nullopt;
  const auto both =
      find_axis(value, grid.batch * grid.length, is_batch_major ? length_stride : batch_stride);
  return both ? std::optional(TokenAxes{*both, *both, !is_batch_major}) : std::nullopt;
}

/// The one axis along which `value` combines or selects elements.
std::optional<int> working_axis(const Value& value) {
  if (const auto* slice = value.as<ir::Slice>()) return slice->axis;
  if (const auto* concat = value.as<ir::Concat>()) return concat->axis;
  if (const auto* reduce = value.as<ir::Reduce>()) return reduce->axis;
  if (const auto* reduce = value.as<ir::ArgReduce>()) return reduce->axis;
  if (value.is<ir::Normalize>()) return value.rank() - 1;
  return std::nullopt;
}

}  // namespace

std::optional<TokenAxes> follow_tokens(const Value& value, size_t index, TokenAxes axes,
                                       const TokenGrid& grid) {
  const auto only_if = [&](bool follows) { return follows ? std::optional(axes) : std::nullopt; };
  if (value.is<ir::Reshape>()) return through_reshape(value, axes, grid);
  if (const auto* permute = value.as<ir::Permute>()) {
    const ir::Axes place = ir::inverse_order(permute->order);
    return TokenAxes{place[axes.batch], place[axes.length], axes.is_length_major};
  }
  if (const auto axis = working_axis(value)) return only_if(!axes.contain(*axis));
  if (value.is<ir::MatMul>() || value.is<ir::BlockMatMul>()) {
    return only_if(index == 0 && value.rank() == 2 && !axes.contain(1) &&
                   value.input(1).is_constant());
  }
  if (value.is<ir::Attention>() && index == 0 && axes == grid.at(0, 2)) return grid.at(0, 1);
  return only_if(value.is<ir::Map>() || value.is<ir::Broadcast>() ||
                 (value.is<ir::Gather>() && index > 0));
}

}  // namespace headrace::passes
