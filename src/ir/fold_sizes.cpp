// Arithmetic on shapes, done on Dims while lowering so that none of it is left to run.
#include <algorithm>
#include <numeric>
#include <utility>

#include "base/dtype.h"
#include "base/elements.h"
#include "base/memory.h"
#include "ir/build.h"
#include "ir/layout.h"
#include "ir/reference.h"
#include "ir/simplify.h"

namespace headrace::ir {
namespace {

using Dims = std::vector<Dim>;

constexpr int64_t kMostSizes = 64;

bool is_short(const Value& value) {
  const Dim count = value.element_count();
  return is_constant(value.shape()) && count.sample() >= 0 && count.sample() <= kMostSizes;
}

std::optional<std::vector<Dims>> known_operands(std::span<const Value> operands) {
  std::vector<Dims> known;
  for (const Value& operand : operands) {
    auto dims = known_sizes(operand);
    if (!dims) return std::nullopt;
    known.push_back(*std::move(dims));
  }
  return known;
}

std::optional<Dim> truncating_div(const Dim& a, const Dim& b) {
  if (b.is(0)) return std::nullopt;
  if (a.is_constant() && b.is_constant() && !b.is(-1)) return a.sample() / b.sample();
  if (provably_at_most(1, b) && provably_at_most(0, a)) return floor_div(a, b);
  if (!b.is_constant()) return std::nullopt;
  if (b.sample() < 0) return exact_div(a, b);
  // Not by way of -a, which overflows for the lowest int64.
  return floor_div(max(a, 0), b) + floor_div(min(a, 0) + (b - 1), b);
}

std::optional<Dim> map_dims(MapOp op, const Dim& a, const Dim& b, const Dim& c) {
  switch (op) {
    case MapOp::cast: return a;
    case MapOp::negate: return -a;
    case MapOp::abs: return max(a, -a);
    case MapOp::add: return a + b;
    case MapOp::subtract: return a - b;
    case MapOp::multiply: return a * b;
    case MapOp::divide: return truncating_div(a, b);
    case MapOp::remainder:
      if (const auto quotient = truncating_div(a, b)) return a - *quotient * b;
      return std::nullopt;
    case MapOp::minimum: return min(a, b);
    case MapOp::maximum: return max(a, b);
    case MapOp::select: return a.is(0) ? c : b;
    default: return std::nullopt;
  }
}

std::optional<Dims> fold_map(MapOp op, const std::vector<Dims>& operands) {
  Dims result;
  for (size_t i = 0; i < operands[0].size(); ++i) {
    const auto at = [&](size_t k) { return k < operands.size() ? operands[k][i] : Dim(); };
    const auto dim = map_dims(op, at(0), at(1), at(2));
    if (!dim) return std::nullopt;
    result.push_back(*dim);
  }
  return result;
}

// Data movement is run by the reference loops, on the positions of the Dims in a list.
std::optional<Dims> fold_movement(const Value& value, const std::vector<Dims>& operands) {
  if (!has_constant_attributes(value.primitive())) return std::nullopt;
  Dims moved;
  std::vector<Tensor> tensors;
  for (size_t k = 0; k < operands.size(); ++k) {
    std::vector<int64_t> numbers = samples(operands[k]);
    if (value.is<Gather>() && k > 0) {
      if (!is_constant(operands[k])) return std::nullopt;
    } else {
      std::iota(numbers.begin(), numbers.end(), std::ssize(moved));
      moved.insert(moved.end(), operands[k].begin(), operands[k].end());
    }
    tensors.push_back(from_integers(DType::i64, samples(value.input(k).shape()), numbers));
  }
  Dims result;
  const Tensor order =
      run_primitive(value.primitive(), tensors, DType::i64, samples(value.shape()), {});
  for (const int64_t position : order.elements<int64_t>()) result.push_back(moved[position]);
  return result;
}

std::optional<Dims> fold_reduce(const Value& value, const Dims& operand) {
  if (!value.element_count().is(1) || operand.empty()) return std::nullopt;
  std::optional<Dim> total = operand.front();
  for (size_t i = 1; i < operand.size() && total; ++i) {
    total = map_dims(as_map(value.as<Reduce>()->op), *total, operand[i], 0);
  }
  if (!total) return std::nullopt;
  return Dims{*total};
}

}  // namespace

std::optional<Dims> known_sizes(const Value& value) {
  if (const auto* sizes = value.as<Sizes>()) return sizes->values;
  if (is_float(value.dtype()) || value.dtype() == DType::u64 || !is_short(value))
    return std::nullopt;
  if (value.is_constant()) return to_dims(to_integers(evaluate(value)));
  if (!value.is<Broadcast>()) return std::nullopt;
  const auto source = known_operands(value.inputs());
  return source ? fold_movement(value, *source) : std::nullopt;
}

Value fold_sizes(const Value& value) {
  const bool holds_sizes = value.dtype() == DType::i64 || value.dtype() == DType::i32;
  const bool moves = value.is_view() || value.is<Concat>() || value.is<Gather>();
  const bool foldable = (moves && !value.is<Broadcast>()) || value.is<Map>() || value.is<Reduce>();
  if (!holds_sizes || !foldable || value.is_constant() || !is_short(value)) return {};
  const auto operands = known_operands(value.inputs());
  if (!operands) return {};

  std::optional<Dims> result;
  if (moves) {
    result = fold_movement(value, *operands);
  } else if (const auto* map = value.as<Map>()) {
    result = fold_map(map->op, *operands);
  } else {
    result = fold_reduce(value, operands->front());
  }
  return result ? apply(Sizes{*std::move(result)}, {}, value.dtype(), value.shape()) : Value();
}

}  // namespace headrace::ir
