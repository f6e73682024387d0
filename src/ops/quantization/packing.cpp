// Quantized values of a few bits, packed into words; and the block formats of GGUF.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/elements.h"
#include "lower/small_types.h"
#include "ops/families.h"

namespace headrace::ops {
namespace {

Value shifted_up(const Value& x, const Value& bits) { return map(MapOp::shift_left, {x, bits}); }
Value shifted_down(const Value& x, const Value& bits) { return map(MapOp::shift_right, {x, bits}); }

Value integers(const Integers& values, DType dtype = DType::i64) {
  return ir::constant(from_integers(dtype, {std::ssize(values)}, values));
}

/// Groups of digits, each of which makes a number of `width` bits.
struct DigitPacking {
  int64_t radix;
  Integers powers;  ///< Of the radix, one for each digit.
  int width = 0;

  explicit DigitPacking(const Node& node) : radix(node.int_attr("radix", 0)) {
    const int64_t digits = node.count_attr("group_size", 1);
    const bool by_bits = node.has_attr("bits");
    if (by_bits) radix = int64_t{1} << std::min<int64_t>(node.count_attr("bits"), 9);
    int64_t count = 1;
    bool fits = radix >= 2 && radix <= 256 && by_bits != node.has_attr("radix") &&
                by_bits != node.has_attr("group_size");
    for (int64_t i = 0; fits && i < digits; ++i) {
      powers.push_back(count);
      fits = !__builtin_mul_overflow(count, radix, &count);
    }
    if (!fits) {
      fail(ErrorKind::invalid_model,
           "needs 1 to 8 'bits', or else a 'radix' from 2 to 256 and a 'group_size' that fits 63 "
           "bits");
    }
    width = static_cast<int>(std::bit_width(static_cast<uint64_t>(count - 1)));
  }

  int64_t digits() const { return std::ssize(powers); }
};

/// The last axis as `count` runs of `length`, cut short or filled up with zeros.
Value in_runs(const Value& x, const Dim& count, int64_t length) {
  const int last = x.rank() - 1;
  const Dim kept = min(x.dim(last), count * length);
  return split_axis(pad(slice(x, last, 0, kept), last, 0, count * length - kept, like(x, 0)), last,
                    {count, length});
}

Value merge_last(const Value& x) { return merge_axes(x, x.rank() - 2, x.rank()); }
Value with_last(const Value& x) { return unsqueeze(x, x.rank()); }
Value sum_last(const Value& x) { return squeeze(sum(x, {x.rank() - 1}), x.rank() - 1); }

/// The stream of `from`-bit numbers along the last axis, read as `count` numbers of `to` bits.
Value regrouped(const Value& numbers, int from, int to, const Dim& count) {
  const int unit = std::gcd(from, to);
  const auto offsets = [&](int width) { return ir::iota(width / unit) * unit; };
  const Value pieces = shifted_down(with_last(numbers), offsets(from)) &
                       ir::integer_scalar((int64_t{1} << unit) - 1);
  return sum_last(shifted_up(in_runs(merge_last(pieces), count, to / unit), offsets(to)));
}

int word_bits(DType dtype) {
  if (dtype == DType::u8 || dtype == DType::u32) return bits_of(dtype);
  fail(ErrorKind::invalid_model, "words are {}, but must be uint8 or uint32", dtype);
}

Value lower_pack(const Node& node) {
  const DigitPacking packing(node);
  const Value& x = node.input(0, DType::u8);
  const DType dtype = node.type_attr("output_type", DType::u8);
  const int axis = node.axis_attr("axis", x.rank(), -1);
  const int last = x.rank() - 1;
  const int bits = word_bits(dtype);
  const Dim groups = ceil_div(x.dim(axis), packing.digits());
  const Value digits =
      in_runs(cast(move_axis(x, axis, last), DType::i64), groups, packing.digits());
  const Value words = regrouped(sum_last(digits * integers(packing.powers)), packing.width, bits,
                                ceil_div(groups * packing.width, bits));
  return move_axis(cast(words, dtype), last, axis);
}

Value lower_unpack(const Node& node) {
  const DigitPacking packing(node);
  const Value& x = node.input(0);
  const int axis = node.axis_attr("axis", x.rank(), -1);
  const int last = x.rank() - 1;
  const int bits = word_bits(x.dtype());
  const Dim count = checked_size(node.size(node.input(1)));
  const Dim groups = ceil_div(count, packing.digits());
  if (x.dim(axis) != ceil_div(groups * packing.width, bits)) {
    fail(ErrorKind::invalid_argument, "{} values take {} words, not {}", count,
         ceil_div(groups * packing.width, bits), x.dim(axis));
  }
  const Value numbers =
      regrouped(cast(move_axis(x, axis, last), DType::i64), bits, packing.width, groups);
  const Value digits = map(MapOp::remainder, {with_last(numbers) / integers(packing.powers),
                                              ir::integer_scalar(packing.radix)});
  return move_axis(cast(slice(merge_last(digits), last, 0, count), DType::u8), last, axis);
}

/// Rows of bytes, one for each block of a GGUF format. Every field is a matrix with as many rows.
class GgufBlocks {
 public:
  explicit GgufBlocks(const Value& bytes) : bytes_(cast(bytes, DType::i32)) {}

  Value bytes(int first, int count) const { return slice(bytes_, 1, first, count); }
  Value signed_bytes(int first, int count) const { return cast(bytes(first, count), DType::i8); }

  /// `count` bytes of `bits`-bit values. Each `group` of bytes gives its lowest bits first.
  Value quants(int first, int count, int bits, int group) const {
    const Value groups = split_axis(bytes(first, count), 1, {count / group, 1, group});
    const Value offsets = cast(iota_along(2, 4, 8 / bits), DType::i32) * bits;
    return as_matrix(shifted_down(groups, offsets) & like(groups, (1 << bits) - 1), 1);
  }

  Value half(int first) const {
    const Tensor all(DType::f16, {1 << 16});
    std::iota(all.elements<uint16_t>().begin(), all.elements<uint16_t>().end(), 0);
    return cast(take(ir::constant(all), bytes(first, 1) + bytes(first + 1, 1) * 256, 0),
                DType::f32);
  }

  Value q4(int first) const { return quants(first, 16, 4, 16); }
  Value q5(int first) const { return q4(first + 4) + quants(first, 4, 1, 1) * 16; }

  /// Q4_K's and Q5_K's eight 6-bit scales, if `first` is 4, or minimums, if it is 8.
  Value k_scales(int first) const {
    const Value low = slice(quants(12, 4, 4, 4), 1, first - 4, 4);
    return ir::concat({bytes(first, 4) & like(low, 63), low + bytes(first, 4) / 64 * 16}, 1);
  }

 private:
  Value bytes_;
};

Value real(const Value& x) { return cast(x, DType::f32); }

/// Each of a block's `scales` times its share of the `quants`.
Value scaled(const Value& scales, const Value& quants) {
  return repeat(scales, 1, floor_div(quants.dim(1), scales.dim(1))) * real(quants);
}

Value nonlinear(const Value& quants) {
  return take(integers({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}),
              quants, 0);
}

Value k_affine(const GgufBlocks& b, const Value& quants) {
  return scaled(b.half(0) * real(b.k_scales(4)), quants) -
         repeat(b.half(2) * real(b.k_scales(8)), 1, 32);
}

struct GgufFormat {
  std::string_view name;
  int elements;
  int bytes;
  Value (*decode)(const GgufBlocks&);
};

constexpr auto kFormats = std::to_array<GgufFormat>({
    {"gguf:q4_0", 32, 18, [](const GgufBlocks& b) { return b.half(0) * real(b.q4(2) - 8); }},
    {"gguf:q4_1", 32, 20,
     [](const GgufBlocks& b) { return b.half(0) * real(b.q4(4)) + b.half(2); }},
    {"gguf:q5_0", 32, 22, [](const GgufBlocks& b) { return b.half(0) * real(b.q5(2) - 16); }},
    {"gguf:q5_1", 32, 24,
     [](const GgufBlocks& b) { return b.half(0) * real(b.q5(4)) + b.half(2); }},
    {"gguf:q8_0", 32, 34,
     [](const GgufBlocks& b) { return b.half(0) * real(b.signed_bytes(2, 32)); }},
    {"gguf:q8_1", 32, 36,
     [](const GgufBlocks& b) { return b.half(0) * real(b.signed_bytes(4, 32)); }},
    {"gguf:q2_k", 256, 84,
     [](const GgufBlocks& b) {
       const Value halves = real(b.quants(0, 16, 4, 16));
       return scaled(b.half(80) * slice(halves, 1, 0, 16), b.quants(16, 64, 2, 32)) -
              repeat(b.half(82) * slice(halves, 1, 16, 16), 1, 16);
     }},
    {"gguf:q3_k", 256, 110,
     [](const GgufBlocks& b) {
       return scaled(b.half(108) * real(b.quants(96, 8, 4, 8) + b.quants(104, 4, 2, 4) * 16 - 32),
                     b.quants(32, 64, 2, 32) + b.quants(0, 32, 1, 32) * 4 - 4);
     }},
    {"gguf:q4_k", 256, 144,
     [](const GgufBlocks& b) { return k_affine(b, b.quants(16, 128, 4, 32)); }},
    {"gguf:q5_k", 256, 176,
     [](const GgufBlocks& b) {
       return k_affine(b, b.quants(48, 128, 4, 32) + b.quants(16, 32, 1, 32) * 16);
     }},
    {"gguf:q6_k", 256, 210,
     [](const GgufBlocks& b) {
       return scaled(b.half(208) * real(b.signed_bytes(192, 16)),
                     b.quants(0, 128, 4, 64) + b.quants(128, 64, 2, 32) * 16 - 32);
     }},
    {"gguf:iq4_nl", 32, 18,
     [](const GgufBlocks& b) { return b.half(0) * real(nonlinear(b.q4(2))); }},
    {"gguf:iq4_xs", 256, 136,
     [](const GgufBlocks& b) {
       return scaled(b.half(0) * real(b.quants(4, 4, 4, 1) + b.quants(2, 2, 2, 1) * 16 - 32),
                     nonlinear(b.quants(8, 128, 4, 16)));
     }},
    {"gguf:mxfp4", 32, 17,
     [](const GgufBlocks& b) {
       const auto numbers = [](const Value& quants, DType dtype) {
         return decoded(labelled(cast(quants, DType::u8), dtype));
       };
       return numbers(b.bytes(0, 1), DType::f8e8m0) * numbers(b.q4(1), DType::f4e2m1);
     }},
    {"gguf:tq2_0", 256, 66,
     [](const GgufBlocks& b) { return b.half(64) * real(b.quants(0, 64, 2, 32) - 1); }},
    {"gguf:q1_0", 128, 18,
     [](const GgufBlocks& b) { return b.half(0) * real(b.quants(2, 16, 1, 1) * 2 - 1); }},
    {"gguf:q2_0", 64, 18,
     [](const GgufBlocks& b) { return b.half(0) * real(b.quants(2, 16, 2, 1) - 1); }},
});

Value lower_dequantize_packed(const Node& node) {
  const auto name = node.attr<std::string>("format");
  const auto* format = std::ranges::find(kFormats, name, &GgufFormat::name);
  if (format == kFormats.end()) {
    fail(ErrorKind::unsupported, "the format '{}' is not supported; it may be {}", name,
         join(kFormats, ", ", [](const GgufFormat& known) { return known.name; }));
  }
  const Value& x = node.input(0, DType::u8);
  const Shape shape = checked_shape(to_dims(node.attr<Integers>("shape")));
  const Dim count = divide_evenly(product(shape), format->elements, "the number of elements");
  if (x.element_count() != count * format->bytes) {
    fail(ErrorKind::invalid_argument, "shape {} takes {} bytes, not {}", shape,
         count * format->bytes, x.element_count());
  }
  const Value numbers = format->decode(GgufBlocks(reshape(x, {count, format->bytes})));
  return cast(reshape(numbers, shape), node.type_attr("output_dtype", DType::f32));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"DequantizePacked", lower_dequantize_packed, 1, "format output_dtype shape"},
    {"Pack", lower_pack, 1, "axis bits group_size output_type radix"},
    {"Unpack", lower_unpack, 2, "axis bits group_size radix"},
});

}  // namespace

std::span<const Operator> packing_operators() { return kOperators; }

}  // namespace headrace::ops
