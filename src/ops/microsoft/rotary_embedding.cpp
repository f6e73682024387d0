// RoPE by positions in tables of cosines and sines.
#include "ops/microsoft/rotary_embedding.h"

#include <algorithm>
#include <array>

#include "base/elements.h"
#include "ops/families.h"
#include "ops/nn/attention.h"

namespace headrace::ops {
namespace {

void require_tables(const Value& x, const Value& cos, const Value& sin) {
  require_rank(cos, "cos_cache", 2, 2);
  require_shape(sin, "sin_cache", cos.shape());
  if (cos.dim(1) * 2 > x.dim(3)) {
    fail(ErrorKind::invalid_argument, "a cache of shape {} is too wide for heads of {} elements",
         cos.shape(), x.dim(3));
  }
}

/// The input as `[B, H, S, D]`, and the columns of the tables that rotate it.
struct Rotation {
  Value x, cos, sin;
};

Rotation rotation_of(const Node& node) {
  Value x = node.input(0);
  const Value& cos = node.input(2);
  require_rank(x, "the input", 3, 4);
  require_rank(cos, "cos_cache", 2, 2);
  require_shape(node.input(3), "sin_cache", cos.shape());
  if (x.rank() == 3) {
    const bool is_stated = node.int_attr("num_heads", 0) != 0;
    x = split_heads(x, is_stated ? node.count_attr("num_heads")
                                 : divide_evenly(x.dim(2), cos.dim(1) * 2, "the width"));
  }
  const int64_t rotary_size = node.int_attr("rotary_embedding_dim", 0);
  if (rotary_size < 0 || rotary_size % 2 != 0 || rotary_size > cos.dim(1) * 2) {
    fail(ErrorKind::invalid_argument, "a cache of shape {} does not rotate {} elements",
         cos.shape(), rotary_size);
  }
  const auto used = [&](const Value& cache) {
    return rotary_size == 0 ? cache : slice(cache, 1, 0, rotary_size / 2);
  };
  return {x, used(cos), used(node.input(3))};
}

// A lone position is that of the first token.
Value lower_rotary_embedding(const Node& node) {
  if (const double scale = node.float_attr("scale", 1); scale != 1 && scale != 0)
    fail(ErrorKind::unsupported, "scale is {}, but must be 1, or 0 for none", scale);
  const auto [x, cos, sin] = rotation_of(node);
  const Value& given = node.input(1);
  const Value positions = given.rank() < 2 ? as_scalar(given) + iota_along(1, 2, x.dim(2)) : given;
  if (given.rank() >= 2) require_shape(given, "position_ids", {x.dim(0), x.dim(2)});
  const Value y = rope_at(x, positions, cos, sin, node.flag_attr("interleaved"));
  return node.input(0).rank() == 3 ? join_heads(y) : y;
}

/// For each pair of elements, whether it turns with time (0), height (1) or width (2).
Value position_streams(const Node& node, int64_t pairs) {
  const auto sections = node.attr<Integers>("mrope_section");
  const auto is_within = [&](int64_t size) { return size >= 0 && size <= pairs; };
  if (sections.size() != 3 || !std::ranges::all_of(sections, is_within) ||
      sections[0] + sections[1] + sections[2] != pairs) {
    fail(ErrorKind::invalid_model, "mrope_section {} does not divide {} pairs in three", sections,
         pairs);
  }
  const bool takes_turns = node.flag_attr("mrope_layout");
  Integers streams(pairs);
  for (int64_t i = 0; i < pairs; ++i) {
    if (takes_turns) {
      streams[i] = i / 3 < sections[i % 3] ? i % 3 : 0;
    } else {
      streams[i] = (i >= sections[0] ? 1 : 0) + (i >= sections[0] + sections[1] ? 1 : 0);
    }
  }
  return ir::constant(from_integers(DType::i64, {pairs}, streams));
}

Value lower_multimodal_rotary_embedding(const Node& node) {
  const Rotation rotation = rotation_of(node);
  const Value& x = rotation.x;
  require_tables(x, rotation.cos, rotation.sin);
  require_shape(node.input(1), "position_ids", {3, x.dim(0), x.dim(2)});
  const Value positions = take(move_axis(node.input(1), 0, 2),
                               position_streams(node, rotation.cos.dim(1).specialize()), 2);
  const auto angles = [&](const Value& table) {
    return unsqueeze(gather(transposed(table), {positions}), 1) * node.float_attr("scale", 1);
  };
  const Value y =
      apply_rope(x, angles(rotation.cos), angles(rotation.sin), node.flag_attr("interleaved"));
  return node.input(0).rank() == 3 ? join_heads(y) : y;
}

constexpr auto kOperators = std::to_array<Operator>({
    {"com.microsoft.MRotaryEmbedding", lower_multimodal_rotary_embedding, 4,
     "interleaved is_packed_batching mrope_layout mrope_section num_heads rotary_embedding_dim "
     "scale"},
    {"com.microsoft.RotaryEmbedding", lower_rotary_embedding, 4,
     "interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
});

}  // namespace

Value rope_at(const Value& x, const Value& positions, const Value& cos, const Value& sin,
              bool interleaved) {
  require_tables(x, cos, sin);
  const auto rows = [&](const Value& cache) { return unsqueeze(take(cache, positions, 0), 1); };
  return apply_rope(x, rows(cos), rows(sin), interleaved);
}

std::span<const Operator> microsoft_rotary_embedding_operators() { return kOperators; }

}  // namespace headrace::ops
