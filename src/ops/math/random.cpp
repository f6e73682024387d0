// Random numbers. Each element is a hash of its position and of a key that the host draws for the
// call, so they are computed where they are used, and every back end gives the same.

#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#include "base/elements.h"
#include "base/os/process.h"
#include "ops/families.h"

namespace headrace::ops {
namespace {

/// A node's keys, one for each time that it runs.
class Keys {
 public:
  explicit Keys(std::optional<double> seed) : is_seeded_(seed.has_value()) {
    std::random_device entropy;
    seed_ = seed ? std::bit_cast<uint64_t>(*seed) : uint64_t{entropy()} << 32 | entropy();
  }

  // Without a seed, forked workers must not repeat each other.
  int64_t next() const {
    return static_cast<int64_t>(
        key_of(seed_, draws_->fetch_add(1), is_seeded_ ? 0 : os::process_id()).low);
  }

 private:
  bool is_seeded_;
  uint64_t seed_ = 0;
  std::unique_ptr<std::atomic<uint64_t>> draws_ = std::make_unique<std::atomic<uint64_t>>();
};

Value word(uint64_t bits) { return ir::integer_scalar(static_cast<int64_t>(bits), DType::u64); }
Value shifted_down(const Value& x, int bits) { return map(MapOp::shift_right, {x, word(bits)}); }

/// 64 random bits for each element, by the SplitMix64 generator of Steele, Lea and Flood.
Value random_bits(const Node& node, const Shape& shape) {
  const auto keys = node.prepared([&] {
    if (!node.has_attr("seed")) return Keys(std::nullopt);
    return Keys(node.source().op_type == "Dropout" ? static_cast<double>(node.attr<int64_t>("seed"))
                                                   : node.attr<float>("seed"));
  });
  const auto step = [keys](std::span<const Tensor> /*inputs*/, StepContext& /*context*/) {
    return Tensors{from_integers(DType::u64, {}, std::array{keys->next()})};
  };
  const Value key = node.run({step}, {}).front();
  const auto folded = [](const Value& x, int bits) {
    return map(MapOp::bit_xor, {x, shifted_down(x, bits)});
  };
  Value state =
      cast(reshape(ir::iota(product(shape)), shape), DType::u64) * word(0x9e3779b97f4a7c15) + key;
  state = folded(state, 30) * word(0xbf58476d1ce4e5b9);
  return folded(folded(state, 27) * word(0x94d049bb133111eb), 31);
}

/// The highest `count` of `bits` as a number in [0, 1).
Value fraction(const Value& bits, int count, DType dtype) {
  return cast(shifted_down(bits, 64 - count), dtype) * std::ldexp(1, -count);
}

/// Numbers in [0, 1), as finely spaced as arithmetic on `dtype` allows.
Value uniform(const Node& node, const Shape& shape, DType dtype) {
  const bool is_wide = dtype == DType::f64;
  return fraction(random_bits(node, shape), is_wide ? 53 : 24, is_wide ? dtype : DType::f32);
}

/// The shape and type of the result, which are the input's unless attributes say otherwise.
std::pair<Shape, DType> form_of(const Node& node) {
  const bool is_like = node.source().op_type.ends_with("Like");
  const DType dtype = node.type_attr("dtype", is_like ? node.any_input(0).dtype() : DType::f32);
  if (!is_float(dtype)) fail(ErrorKind::invalid_model, "cannot draw numbers of type {}", dtype);
  return {
      is_like ? node.any_input(0).shape() : checked_shape(to_dims(node.attr<Integers>("shape"))),
      dtype};
}

Value lower_uniform(const Node& node) {
  const auto [shape, dtype] = form_of(node);
  const double low = node.float_attr("low", 0);
  const double high = node.float_attr("high", 1);
  // Rounding to a half type would otherwise reach `high`, which is excluded.
  const Value unit =
      is_half(dtype) ? fraction(random_bits(node, shape), dtype == DType::f16 ? 11 : 8, DType::f32)
                     : uniform(node, shape, dtype);
  return cast(unit * (high - low) + low, dtype);
}

// Box and Muller's transform, of the two halves of the bits.
Value lower_normal(const Node& node) {
  const auto [shape, dtype] = form_of(node);
  const DType wide = accumulation_type(dtype);
  const int count = wide == DType::f64 ? 32 : 24;
  const Value bits = random_bits(node, shape);
  const Value radius = sqrt(log(1 - fraction(bits, count, wide)) * -2);
  const Value turn = fraction(map(MapOp::shift_left, {bits, word(32)}), count, wide);
  const Value unit = radius * map(MapOp::cos, {turn * (2 * std::numbers::pi)});
  return cast(unit * node.float_attr("scale", 1) + node.float_attr("mean", 0), dtype);
}

Value lower_bernoulli(const Node& node) {
  const Value p = as_reals(node.input(0));
  return cast(uniform(node, p.shape(), p.dtype()) < p,
              node.type_attr("dtype", node.input(0).dtype()));
}

// A sample is the count of classes whose running total is no more than a uniform draw.
Value lower_multinomial(const Node& node) {
  const Value logits = as_reals(node.input(0));
  require_rank(logits, "the input", 2, 2);
  if (logits.dim(1) < 1) fail(ErrorKind::invalid_argument, "there are no classes to draw from");
  const Value draws =
      uniform(node, {logits.dim(0), node.count_attr("sample_size", 1), 1}, logits.dtype());
  const Value totals =
      unsqueeze(scan(ReduceOp::sum, normalize(NormKind::softmax, logits, 1), 1), 1);
  const Dim last = logits.dim(1) - 1;
  const Value passed = slice(totals, 2, 0, last) <= draws * slice(totals, 2, last, 1);
  return cast(squeeze(sum(cast(passed, DType::i32), {2}), 2), node.type_attr("dtype", DType::i32));
}

Values lower_dropout(const Node& node) {
  const Value& x = node.any_input(0);
  const DType mask_type = node.opset() < 10 ? x.dtype() : DType::boolean;
  if (!node.has_input(2) || node.size(node.input(2)) == 0)
    return {x, filled(x.shape(), 1, mask_type)};
  const Value data = as_reals(node.input(0));
  const Value ratio =
      node.has_input(1) ? cast(as_scalar(node.input(1)), data.dtype()) : like(data, 0.5);
  const Value kept = ratio <= uniform(node, x.shape(), data.dtype());
  return {cast(data * cast(kept, data.dtype()) / (1 - ratio), x.dtype()), kept};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Bernoulli", lower_bernoulli, 1, "dtype seed"},
    {"Dropout", lower_dropout, 3, "ratio seed is_test"},
    {"Multinomial", lower_multinomial, 1, "dtype sample_size seed"},
    {"RandomNormal", lower_normal, 0, "dtype mean scale seed shape"},
    {"RandomNormalLike", lower_normal, 1, "dtype mean scale seed"},
    {"RandomUniform", lower_uniform, 0, "dtype high low seed shape"},
    {"RandomUniformLike", lower_uniform, 1, "dtype high low seed"},
});

}  // namespace

std::span<const Operator> random_operators() { return kOperators; }

}  // namespace headrace::ops
