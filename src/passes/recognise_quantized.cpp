#include <algorithm>
#include <numeric>
#include <optional>
#include <unordered_set>

#include "base/dtype.h"
#include "base/elements.h"
#include "base/memory.h"
#include "ir/build.h"
#include "ir/layout.h"
#include "ir/quantized.h"
#include "ir/reference.h"
#include "ir/simplify.h"
#include "passes/passes.h"

namespace headrace::passes {
namespace {

/// Longer sums of products of centred int8 could overflow int32.
constexpr int64_t kMostExactK = 32768;

/// `(quantized - zero_point) * scale`. All three have one shape.
struct Dequantized {
  Value quantized;
  Value zero_point;
  Value scale;
};

bool is_8_bit(const Value& x) { return x.dtype() == DType::u8 || x.dtype() == DType::i8; }

/// `x` before casts that lose nothing: of int8 or uint8 to a wider type, and of halves to float32.
Value before_widening(const Value& x) {
  if (!x.is(MapOp::cast) || (x.dtype() != DType::i32 && x.dtype() != DType::f32)) return x;
  const Value source = before_widening(x.input(0));
  return is_8_bit(source) ||
                 (is_half(source.dtype()) && x.input(0) == source && is_float(x.dtype()))
             ? source
             : x;
}

std::optional<Dequantized> with_scale(const Value& steps, const Value& scale) {
  if (!steps.is(MapOp::cast)) return std::nullopt;
  const Value& integers = steps.input(0);
  const bool is_centred = integers.is(MapOp::subtract) && integers.dtype() == DType::i32;
  const Value quantized = before_widening(is_centred ? integers.input(0) : steps);
  if (!is_8_bit(quantized)) return std::nullopt;
  const Value zero = broadcast_to(ir::integer_scalar(0, DType::i32), quantized.shape());
  return Dequantized{quantized, is_centred ? integers.input(1) : zero, scale};
}

std::optional<Dequantized> as_dequantized(const Value& x) {
  if (x.is_view()) {
    const auto inner = as_dequantized(x.input(0));
    if (!inner) return std::nullopt;
    return Dequantized{view_like(x, inner->quantized), view_like(x, inner->zero_point),
                       view_like(x, inner->scale)};
  }
  if (x.is(MapOp::cast) && x.input(0).dtype() == DType::f32) return as_dequantized(x.input(0));
  if (x.dtype() != DType::f32) return std::nullopt;
  if (!x.is(MapOp::multiply)) {
    return with_scale(x, broadcast_to(ir::scalar(1, DType::f32), x.shape()));
  }
  const auto found = with_scale(x.input(0), x.input(1));
  return found ? found : with_scale(x.input(1), x.input(0));
}

// ---- Integers by integers

/// Whether the scale and the zero point are the same along the axes from `first` up to `last`.
bool is_uniform(const Dequantized& x, int first, int last) {
  for (int axis = first; axis < last; ++axis) {
    if (!unbroadcast(x.scale).dim(axis).is(1) || !unbroadcast(x.zero_point).dim(axis).is(1)) {
      return false;
    }
  }
  return true;
}

ir::Centred centred(const Dequantized& x) { return {x.quantized, unbroadcast(x.zero_point)}; }

bool fits_int32(const Dim& k_size) {
  return k_size.is_constant() && k_size.sample() <= kMostExactK;
}

Value rescaled(const Value& sums, const Value& scale, DType dtype) {
  return cast(cast(sums, DType::f32) * scale, dtype);
}

Value as_integer_matmul(const Value& value, const Dequantized& a, const Dequantized& b) {
  const Dim& k_size = b.quantized.dim(0);
  if (!is_uniform(a, 1, 2) || !is_uniform(b, 0, 1) || !fits_int32(k_size)) return {};
  return rescaled(ir::integer_matmul(centred(a), centred(b)),
                  unbroadcast(a.scale) * unbroadcast(b.scale), value.dtype());
}

// A depthwise convolution runs on floats either way.
Value as_integer_conv(const Value& value, const Dequantized& x, const Dequantized& w) {
  const ir::Conv& conv = *value.as<ir::Conv>();
  const int rank = value.rank();
  if (!is_uniform(x, 0, rank) || !is_uniform(w, 1, rank) ||
      !fits_int32(product(std::span(w.quantized.shape()).subspan(1))) ||
      (conv.groups > 1 && w.quantized.dim(-1).is(1))) {
    return {};
  }
  const Shape positions(value.shape().begin() + 1, value.shape().end() - 1);
  return rescaled(ir::integer_conv(centred(x), centred(w), conv, positions),
                  unbroadcast(x.scale) * merge_axes(unbroadcast(w.scale), 0, rank), value.dtype());
}

// ---- Floats by block-quantized weights

/// A matrix that is the same throughout each block of `length` along one axis.
struct BlockwiseValues {
  Value values;    ///< One for each block.
  int64_t length;  ///< 0 if the whole axis is one block.
};

std::optional<BlockwiseValues> as_blocks(const Value& given, int axis) {
  const Value x = before_widening(given);
  if (unbroadcast(x).dim(axis).is(1)) return BlockwiseValues{slice(x, axis, 0, 1), 0};
  if (x.is<ir::Permute>()) {
    auto blocks = as_blocks(x.input(0), 1 - axis);
    if (blocks) blocks->values = permute(blocks->values, {1, 0});
    return blocks;
  }
  if (const auto* cut = x.as<ir::Slice>()) {
    const bool trims = cut->axis == axis && cut->start.is(0) && cut->step == 1;
    return trims ? as_blocks(x.input(0), axis) : std::nullopt;
  }
  if (!x.is<ir::Reshape>()) return std::nullopt;
  const Value& split = x.input(0);
  if (split.rank() != 3 || !unbroadcast(split).dim(axis + 1).is(1) ||
      !same(split.dim(axis) * split.dim(axis + 1), x.dim(axis))) {
    return std::nullopt;
  }
  return BlockwiseValues{squeeze(slice(split, axis + 1, 0, 1), axis + 1),
                         split.dim(axis + 1).sample()};
}

struct QuantizedRange {
  int bits;
  int64_t lowest;
};

QuantizedRange range_of(const Value& quantized) {
  const Tensor stored = evaluate(view_base(quantized));
  const bool is_signed = quantized.dtype() == DType::i8;
  const uint8_t shift = is_signed ? 8 : 0;
  const std::span bytes(static_cast<const uint8_t*>(stored.data()), stored.byte_count());
  const auto fits = [&](uint8_t byte) { return static_cast<uint8_t>(byte + shift) < 16; };
  if (std::ranges::all_of(bytes, fits)) return {4, -shift};
  return {8, is_signed ? -128 : 0};
}

Value as_block_matmul(const Value& x, const Dequantized& weights) {
  const auto scales = as_blocks(weights.scale, 0), zeros = as_blocks(weights.zero_point, 0);
  if (!scales || !zeros || (zeros->length != 0 && zeros->length != scales->length)) return {};
  const int64_t k_size = weights.quantized.dim(0).sample();
  const int64_t block = scales->length != 0 ? scales->length : round_up(k_size, 8);
  if (block == 0 || block % 8 != 0) return {};

  const auto [bits, lowest] = range_of(weights.quantized);
  Value quantized = cast(permute(weights.quantized, {1, 0}), DType::u8);
  quantized = ir::padded_to_multiple(quantized + ir::integer_scalar(-lowest, DType::u8), 1, block);
  const auto by_column = [&](const BlockwiseValues& blocks) {
    const int64_t count = blocks.length == 0 ? 1 : ceil_div(k_size, block);
    return permute(slice(blocks.values, 0, 0, count), {1, 0});
  };
  return ir::block_matmul(x, {{bits, block},
                              ir::packed(quantized, bits),
                              by_column(*scales),
                              cast(by_column(*zeros), DType::f32) - static_cast<double>(lowest)});
}

Value recognise(const Value& value) {
  const bool is_matmul = value.is<ir::MatMul>() && value.rank() == 2;
  if ((!is_matmul && !value.is<ir::Conv>()) || accumulation_type(value.dtype()) != DType::f32 ||
      !value.input(1).is_constant()) {
    return {};
  }
  const auto weights = as_dequantized(value.input(1));
  if (!weights) return {};
  const auto x = as_dequantized(value.input(0));
  if (!is_matmul) return x ? as_integer_conv(value, *x, *weights) : Value();
  const Value exact = x ? as_integer_matmul(value, *x, *weights) : Value();
  return exact ? exact : as_block_matmul(value.input(0), *weights);
}

// Matmuls read int8 activations as uint8. If all other readers do too, only the uint8 is stored.
Values share_uint8(const Values& outputs) {
  const auto is_cast_of_int8 = [](const Value& x) {
    return x.is(MapOp::cast) && !x.is_constant() && x.input(0).dtype() == DType::i8;
  };
  std::unordered_set<Key> read_as_uint8;
  for (const Value& value : topological_order(outputs)) {
    if (value.is(MapOp::bit_xor) && is_cast_of_int8(value.input(0)))
      read_as_uint8.insert(view_base(value.input(0).input(0)).key());
  }
  if (read_as_uint8.empty()) return outputs;
  return replace(outputs, [&](const Value& value) -> Value {
    if (value.dtype() != DType::i32 || !is_cast_of_int8(value)) return {};
    const Value& quantized = view_base(value.input(0));
    if (!quantized.is<ir::Map>() || !read_as_uint8.contains(quantized.key())) return {};
    const Value raised =
        map(MapOp::bit_xor, {cast(quantized, DType::u8), ir::integer_scalar(128, DType::u8)});
    return cast(same_views_of(value.input(0), raised), DType::i32) -
           ir::integer_scalar(128, DType::i32);
  });
}

}  // namespace

Values decode_levels(const Values& outputs) {
  if (!contains<ir::BlockMatMul>(outputs)) return outputs;
  return rewrite(outputs, [](const Value& value) -> Value {
    const auto* format = value.as<ir::BlockMatMul>();
    if (format == nullptr || (format->levels.empty() && !format->is_high_first)) return {};
    const Value& x = value.input(0);
    const Value weights = ir::dequantized_weights(
        {*format, value.input(1), value.input(2), value.input(3)}, x.dim(1));
    return matmul(x, permute(cast(weights, x.dtype()), {1, 0}));
  });
}

Values recognise_quantized(const Values& outputs) {
  return share_uint8(rewrite(outputs, recognise));
}

}  // namespace headrace::passes
