// Weights of a few bits each, with a scale for each block of them.
#include <array>
#include <optional>

#include "base/elements.h"
#include "base/memory.h"
#include "ops/families.h"
#include "ops/quantization/quantization.h"

namespace headrace::ops {
namespace {

int bits_attr(const Node& node) {
  const int64_t bits = node.int_attr("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) {
    fail(ErrorKind::unsupported, "bits is {}, but only 2, 4 and 8 are supported", bits);
  }
  return static_cast<int>(bits);
}

Value reshaped_input(const Node& node, size_t index, std::string_view name, const Shape& shape) {
  const Value& x = node.input(index);
  if (x.element_count() != product(shape)) {
    fail(ErrorKind::invalid_argument, "{} has shape {}, which does not fill {}", name, x.shape(),
         shape);
  }
  return reshape(x, shape);
}

void require_k(const Value& a, int64_t k_size) {
  require_rank(a, "A", 1);
  if (!is_float(a.dtype())) fail(ErrorKind::invalid_model, "A is {}, not a float", a.dtype());
  if (a.dim(-1) != k_size) {
    fail(ErrorKind::invalid_argument, "A has shape {}, but K is {}", a.shape(), k_size);
  }
}

Value lower_matmul_nbits(const Node& node) {
  const int64_t k_size = node.count_attr("K"), columns = node.count_attr("N");
  const int64_t block = node.count_attr("block_size");
  const int64_t blocks = ceil_div(k_size, block);
  const int bits = bits_attr(node);
  const Value& a = node.input(0);
  require_k(a, k_size);
  if (block % 8 != 0 || node.int_attr("weight_prepacked", 0) != 0) {
    fail(ErrorKind::unsupported, "the weights must be in plain blocks of a multiple of 8");
  }
  node.input(1, DType::u8);
  const Value quantized = reshaped_input(node, 1, "B", {columns, blocks * block * bits / 8});
  const Value scales = reshaped_input(node, 2, "scales", {columns, blocks});
  Value zeros = ir::integer_scalar(1 << (bits - 1), DType::u8);
  if (node.has_input(3) && node.input(3).dtype() == DType::u8) {
    const Shape packed{columns, ceil_div(blocks * bits, 8)};
    zeros = unpacked(reshaped_input(node, 3, "zero_points", packed), bits, blocks);
  } else if (node.has_input(3)) {
    zeros = reshaped_input(node, 3, "zero_points", scales.shape());
  }
  const Value groups = node.optional_input(4), bias = node.optional_input(5);
  if (quantized.is_constant() && scales.is_constant() && zeros.is_constant() && !groups &&
      bits != 2 && a.dtype() != DType::f64 && scales.dtype() == a.dtype()) {
    const ir::BlockMatMul format{
        .bits = bits,
        .block = block,
        .may_round_input = node.int_attr("accuracy_level", 0) == kInt8Accuracy};
    return plus_optional(ir::block_matmul(a, {format, quantized, scales, zeros}), bias);
  }

  if (groups && groups.element_count() < k_size) require_shape(groups, "g_idx", {k_size});
  const auto spread = [&](const Value& by_block) {
    if (by_block.rank() == 0) return by_block;
    return groups ? take(by_block, slice(flattened(groups), 0, 0, k_size), 1)
                  : for_each_position(by_block, 1, block, k_size);
  };
  const Value steps = unpacked(quantized, bits, k_size);
  const Value weights =
      is_float(zeros.dtype())
          ? (cast(steps, DType::f32) - widened(spread(zeros))) * widened(spread(scales))
          : dequantized(steps, spread(scales), spread(zeros));
  return plus_optional(matmul(a, transposed(cast(weights, a.dtype()))), bias);
}

// Only what is picked is unpacked, so an embedding table stays small.
Value lower_gather_block_quantized(const Node& node) {
  const bool is_packed = node.any_input(0).dtype() == DType::u8;
  const Value data = node.numbers(0);
  const Value& indices = node.input(1);
  const Value& scales = node.input(2);
  const int bits = bits_attr(node);
  const int last = data.rank() - 1;
  const int picked = node.axis_attr("gather_axis", data.rank(), 0);
  const int blocked = node.axis_attr("quantize_axis", data.rank(), 1);
  const int64_t block = node.count_attr("block_size", 128);
  if (is_packed && (blocked != last || picked == last)) {
    fail(ErrorKind::invalid_model, "uint8 data must have blocks, and no indices, on its last axis");
  }
  const Dim length = data.dim(blocked) * (is_packed ? 8 / bits : 1);
  Shape shape = data.shape();
  const Dim blocks = shape[blocked] = ceil_div(length, block);
  require_shape(scales, "scales", shape);
  const Value zeros = node.has_input(3) ? node.numbers(3) : Value();
  if (is_packed) shape[last] = ceil_div(blocks * bits, 8);
  if (zeros) require_shape(zeros, "zero_points", shape);

  const int axis = blocked < picked ? blocked : blocked + indices.rank() - 1;
  const auto pick = [&](const Value& x, const Dim& count) {
    return is_packed ? unpacked(take(x, indices, picked), bits, count) : take(x, indices, picked);
  };
  const auto of_blocks = [&](const Value& x, bool is_code) {
    if (picked == blocked) {
      const Value index = cast(indices, DType::i64);
      const Value from_front = select(index < 0, index + ir::size_scalar(length), index);
      return take(x, from_front / ir::integer_scalar(block), picked);
    }
    return for_each_position(is_code ? pick(x, blocks) : take(x, indices, picked), axis, block,
                             length);
  };
  const Value middle = ir::integer_scalar(is_packed ? 1 << (bits - 1) : 0);
  return cast(dequantized(pick(data, length), of_blocks(scales, false),
                          zeros ? of_blocks(zeros, true) : middle),
              scales.dtype());
}

// What the sixteen 4-bit values of bitsandbytes stand for.
constexpr std::array kFloat4{0.0,  1.0 / 192,  2.0 / 3,  1.0,  1.0 / 3,  0.5,  1.0 / 6,  0.25,
                             -0.0, -1.0 / 192, -2.0 / 3, -1.0, -1.0 / 3, -0.5, -1.0 / 6, -0.25};
constexpr std::array kNormalFloat4{
    -1.0,      -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0,
    0.0795803, 0.1609302,  0.2461123,   0.33791524,  0.44070983,  0.562617,    0.72295684,  1.0};

// Blocks run on across the rows here. If one does, the weights are decoded as they load.
Value lower_matmul_bnb4(const Node& node) {
  const int64_t k_size = node.count_attr("K"), columns = node.count_attr("N");
  const int64_t block = node.count_attr("block_size");
  const int64_t count = k_size * columns;
  const bool transposes = node.flag_attr("transB", true);
  const Value& a = node.input(0);
  require_k(a, transposes ? k_size : columns);
  node.input(1, DType::u8);
  const Value bytes = reshaped_input(node, 1, "B", {ceil_div(count, 2), 1});
  const Value absmax = reshaped_input(node, 2, "absmax", {ceil_div(count, block)});
  const auto& levels = node.flag_attr("quant_type") ? kNormalFloat4 : kFloat4;
  if (transposes && block % 8 == 0 && k_size % block == 0 && bytes.is_constant() &&
      absmax.is_constant() && absmax.dtype() == a.dtype() && a.dtype() != DType::f64) {
    const ir::BlockMatMul format{
        .bits = 4, .block = block, .levels = {levels.begin(), levels.end()}, .is_high_first = true};
    return ir::block_matmul(a, {format, reshape(bytes, {columns, k_size / 2}),
                                reshape(absmax, {columns, k_size / block}), ir::integer_scalar(0)});
  }
  const Value quantized = slice(flattened(reverse(unpacked(bytes, 4, 2), 1)), 0, 0, count);
  const Value table = ir::constant(from_reals(a.dtype(), {16}, levels));
  const Value weights = reshape(
      take(table, quantized, 0) * for_each_position(absmax, 0, block, count), {columns, k_size});
  return matmul(a, transposes ? transposed(weights) : weights);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"com.microsoft.GatherBlockQuantized", lower_gather_block_quantized, 4,
     "bits block_size gather_axis quantize_axis"},
    {"com.microsoft.MatMulBnb4", lower_matmul_bnb4, 3,
     "K N block_size quant_type training_mode transB"},
    {"com.microsoft.MatMulNBits", lower_matmul_nbits, 6,
     "K N accuracy_level bits block_size weight_prepacked"},
});

}  // namespace

std::span<const Operator> microsoft_block_quantized_operators() { return kOperators; }

}  // namespace headrace::ops
