// What the kernels of attention share: where a head's operands lie, and which keys its queries see.
#pragma once

#include <algorithm>
#include <limits>
#include <memory>

#include "base/memory.h"
#include "cpu/blocks.h"
#include "cpu/kernel.h"

namespace headrace::cpu {

class AttentionBase : public Kernel {
 protected:
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();
  static constexpr int64_t kAllKeys = int64_t{1} << 60;
  static constexpr int kBias = ir::Attention::kBiasOperand;

  using Causal = ir::Attention::Causal;

  /// One query head of one sequence.
  struct Head {
    int64_t batch;
    int64_t index;
    int64_t start;  ///< Of its sequence, where those are packed.
    int64_t query_count;
    int64_t key_count;
    int64_t position = 0;  ///< Of its first query among the keys.
  };

  explicit AttentionBase(const Setup& setup)
      : setup_(setup),
        attention_(*setup.step.core.as<ir::Attention>()),
        dtype_(setup.step.core.dtype()),
        heads_(setup.layout(0).shape[1]),
        queries_(longest(0)),
        keys_(longest(1)),
        head_size_(setup.layout(0).shape[3]),
        value_head_size_(setup.layout(2).shape[3]),
        causal_(attention_.causal.value_or(Causal{.offset = 0, .fill = -kInfinity, .adds = false})),
        causal_offset_(causal_.offset.evaluate(setup.symbols)),
        before_(attention_.band ? attention_.band->before.value_or(kAllKeys) : kAllKeys),
        after_(attention_.causal ? 0
               : attention_.band ? attention_.band->after.value_or(kAllKeys)
                                 : kAllKeys) {}

  int64_t sequences() const {
    return is_packed() ? setup_.layout(attention_.starts_operand()).shape[0] - 1
                       : setup_.layout(0).shape[0];
  }

  Head find_head(const Frame& frame, int64_t number) const {
    const int64_t batch = number / heads_;
    const auto integer = [&](int k) { return setup_.address(k).in<const int64_t>(frame)[batch]; };
    if (attention_.band) {
      return {batch,
              number % heads_,
              0,
              queries_,
              integer(attention_.lengths_operand()),
              integer(attention_.starts_operand())};
    }
    if (!is_packed()) return {batch, number % heads_, 0, queries_, keys_, causal_offset_};
    const int64_t* start =
        setup_.address(attention_.starts_operand()).in<const int64_t>(frame) + batch;
    return {0, number % heads_, start[0], start[1] - start[0], start[1] - start[0]};
  }

  Matrix operand(const Frame& frame, int k, const Head& head) const {
    const std::vector<int64_t>& strides = setup_.layout(k).strides;
    const int64_t gqa_group = heads_ / setup_.layout(k).shape[1];
    return Matrix{setup_.address(k).in(frame), dtype_, strides[2], strides[3]}
        .shifted(head.batch * strides[0] + head.index / gqa_group * strides[1])
        .from(head.start, k >= kBias ? head.start : 0);
  }

  void* output_of(const Frame& frame, const Head& head, int64_t query) const {
    const int64_t row = head.batch * queries_ + head.start + query;
    return setup_.output().in(frame) +
           (row * heads_ + head.index) * value_head_size_ * size_of(dtype_);
  }

  /// Minus infinity if there is none.
  float sink_of(const Frame& frame, const Head& head) const {
    float sink = -kInfinity;
    if (attention_.has_sinks) {
      const Matrix sinks =
          as_matrix(setup_.address(attention_.sinks_operand()).in(frame), dtype_, 0);
      load_block(sinks.shifted(head.index), &sink, 0, 1, 1);
    }
    return sink;
  }

  int64_t keys_seen_before(const Head& head, int64_t query) const {
    return std::clamp<int64_t>(head.position + query + after_, 0, head.key_count);
  }

  int64_t first_key_seen(const Head& head, int64_t query) const {
    return std::clamp<int64_t>(head.position + query - before_, 0, head.key_count);
  }

  /// The end of the keys that the queries before `query` visit, unless a check lets them skip more.
  int64_t keys_visited(const Head& head, int64_t query) const {
    return attention_.band ? keys_seen_before(head, query) : head.key_count;
  }

  /// Whether a query whose softmax is undefined gets weights of zero. `room` holds its keys' bias.
  bool zeroes_undefined_row(const Frame& frame, const Head& head, int64_t query,
                            float* room) const {
    using ZeroRows = ir::Attention::ZeroRows;
    if (attention_.zero_rows != ZeroRows::masked) return attention_.zero_rows != ZeroRows::none;
    const int64_t first = first_key_seen(head, query);
    const int64_t keys = keys_visited(head, query + 1) - first;
    if (keys <= 0 || !attention_.has_bias) return keys <= 0;
    load_block(operand(frame, kBias, head).from(query, first), room, 0, 1, keys);
    return std::all_of(room, room + keys, [](float bias) { return bias == -kInfinity; });
  }

  /// Rows of float32 in whole vectors. Those that are read often are also made compact.
  Rows<const float> staged(const Matrix& source, int64_t rows, int64_t columns, bool is_read_often,
                           ScratchBuffer& scratch) const {
    const int64_t stride = round_up(columns, simd::routines().lanes);
    const bool is_compact_enough = source.row_stride == stride || !is_read_often;
    if (dtype_ == DType::f32 && stride == columns && is_compact_enough)
      return {source.floats(), source.row_stride};
    float* copy = scratch.get(rows * stride);
    if (stride != columns) std::fill_n(copy, rows * stride, 0.0F);
    load_block(source, copy, stride, rows, columns);
    return {copy, stride};
  }

  // NOLINTBEGIN(misc-non-private-member-variables-in-classes): they are constant.
  const Setup setup_;
  const ir::Attention& attention_;
  const DType dtype_;
  const int64_t heads_;
  const int64_t queries_;  ///< Of the longest sequence, as are the keys.
  const int64_t keys_;
  const int64_t head_size_;
  const int64_t value_head_size_;
  const Causal causal_;  ///< Says what becomes of the scores of later keys, in a band too.
  const int64_t causal_offset_;
  const int64_t before_;  ///< The keys that a query sees on either side of its position.
  const int64_t after_;
  // NOLINTEND(misc-non-private-member-variables-in-classes)

 private:
  bool is_packed() const { return attention_.longest_sequence.has_value(); }

  int64_t longest(int k) const {
    return is_packed() ? attention_.longest_sequence->evaluate(setup_.symbols)
                       : setup_.layout(k).shape[2];
  }
};

/// Null unless each sequence has only a few queries.
std::unique_ptr<Kernel> make_decode_attention(const Setup& setup);

}  // namespace headrace::cpu
