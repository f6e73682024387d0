// Scores are computed transposed, as keys by one panel of queries. The keys are then the left of a
// GEMM and need no packing, and the softmax runs down the lanes of vectors.
#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/matmul/gemm.h"

namespace headrace::cpu {
namespace {

class AttentionKernel final : public Kernel {
 public:
  explicit AttentionKernel(const Setup& setup)
      : setup_(setup),
        attention_(*setup.step.core.as<ir::Attention>()),
        dtype_(setup.step.core.dtype()),
        heads_(setup.layout(0).shape[1]),
        keys_(longest(1)),
        head_size_(setup.layout(0).shape[3]),
        value_head_size_(setup.layout(2).shape[3]),
        causal_offset_(attention_.causal_offset.value_or(keys_).evaluate(setup.symbols)),
        all_heads_((is_packed() ? setup.layout(4).shape[0] - 1 : setup.layout(0).shape[0]) *
                   heads_),
        tiling_{{longest(0), simd::routines().panel_width}, {1}} {
    spread(tiling_, all_heads_, keys_ * (head_size_ + value_head_size_), setup.threads);
  }

  void run(const Frame& frame) const override {
    const Split& queries = tiling_.rows;
    const int64_t width = simd::routines().panel_width;
    frame.for_each(all_heads_ * queries.parts, [&](int64_t task, Workspace& workspace) {
      Head head = find_head(frame, task / queries.parts);
      const int64_t part = task % queries.parts;
      const int64_t end = std::min(queries.start(part + 1), head.query_count);
      if (queries.start(part) < end) load_head(frame, workspace, head, end);
      for (int64_t query = queries.start(part); query < end; query += width) {
        run_panel(frame, workspace, head, query, std::min(width, end - query));
      }
    });
  }

 private:
  struct Head {
    int64_t batch;
    int64_t index;
    int64_t start;  ///< Of its sequence, where those are packed.
    int64_t query_count;
    int64_t key_count;
    Rows<const float> keys = {};
    Rows<const float> values = {};
  };

  bool is_packed() const { return attention_.longest_sequence.has_value(); }

  int64_t longest(int k) const {
    return attention_.longest_sequence.value_or(setup_.layout(k).shape[2]).evaluate(setup_.symbols);
  }

  Head find_head(const Frame& frame, int64_t number) const {
    if (!is_packed()) return {number / heads_, number % heads_, 0, tiling_.rows.size, keys_};
    const int64_t* start = setup_.address(4).in<const int64_t>(frame) + number / heads_;
    return {0, number % heads_, start[0], start[1] - start[0], start[1] - start[0]};
  }

  Matrix operand(const Frame& frame, int k, const Head& head) const {
    const std::vector<int64_t>& strides = setup_.layout(k).strides;
    const int64_t gqa_group = heads_ / setup_.layout(k).shape[1];
    return Matrix{setup_.address(k).in(frame), dtype_, strides[2], strides[3]}
        .shifted(head.batch * strides[0] + head.index / gqa_group * strides[1])
        .from(head.start, k == 3 ? head.start : 0);
  }

  int64_t keys_seen_before(const Head& head, int64_t query) const {
    return std::min(head.key_count, query + causal_offset_);
  }

  /// Rows of float32 in whole vectors. Those that many panels will read are also made compact.
  Rows<const float> staged(const Matrix& source, int64_t rows, int64_t columns,
                           ScratchBuffer& scratch) const {
    const simd::Routines& routines = simd::routines();
    const int64_t stride = round_up(columns, routines.lanes);
    const bool read_often = tiling_.rows.size > 2 * routines.panel_width;
    if (dtype_ == DType::f32 && stride == columns && (source.row_stride == stride || !read_often)) {
      return {source.floats(), source.row_stride};
    }
    float* copy = scratch.get(rows * stride);
    if (stride != columns) std::fill_n(copy, rows * stride, 0.0F);
    load_block(source, copy, stride, rows, columns);
    return {copy, stride};
  }

  void load_head(const Frame& frame, Workspace& workspace, Head& head, int64_t query_end) const {
    const int64_t keys = keys_seen_before(head, query_end);
    head.keys = staged(operand(frame, 1, head), keys, head_size_, workspace.left);
    head.values = staged(operand(frame, 2, head), keys, value_head_size_, workspace.right);
  }

  /// Some queries of one head, with room for what is made of them.
  struct Panel {
    int64_t query;
    int64_t count;
    int64_t keys;
    float* scores;
    float* bias;
    float* queries;
    float* totals;  ///< Of each query's weights. NaN if its softmax is undefined.
  };

  bool has_bias() const { return setup_.step.core.inputs().size() > 3; }

  simd::Left weigh_panel(const Frame& frame, const Head& head, const Panel& p) const {
    const simd::Routines& routines = simd::routines();
    const int64_t width = routines.panel_width;
    const Matrix by_column = operand(frame, 0, head).from(p.query, 0).transposed();
    routines.multiply({.rows = p.keys,
                       .columns = round_up(p.count, routines.lanes),
                       .k_size = head_size_,
                       .a = {head.keys.data, head.keys.stride},
                       .b = pack_panels(by_column, head_size_, p.count, p.queries),
                       .c = {p.scores, width}});
    simd::ScorePanel scores{.scores = p.scores,
                            .keys = p.keys,
                            .queries = p.count,
                            .scale = static_cast<float>(attention_.scale),
                            .key_bias = nullptr,
                            .score_bias = nullptr,
                            .visible = keys_seen_before(head, p.query + 1),
                            .totals = p.totals};
    if (has_bias()) {
      const Matrix bias = operand(frame, 3, head).from(p.query, 0);
      if (bias.row_stride == 0) {
        load_block(bias, p.bias, 0, 1, p.keys);
        scores.key_bias = p.bias;
      } else {
        scores.score_bias = pack_panels(bias.transposed(), p.keys, p.count, p.bias).data;
      }
    }
    routines.attention_weights(scores);
    return {p.scores, 1, width};
  }

  // A decoder's lone query would fill one lane, so here lanes run along the head and the keys.
  simd::Left weigh_one(const Frame& frame, const Head& head, const Panel& p) const {
    const simd::Routines& routines = simd::routines();
    load_block(operand(frame, 0, head).from(p.query, 0), p.queries, 0, 1, head_size_);
    routines.dot_rows(head.keys, p.keys, p.queries, head_size_,
                      static_cast<float>(attention_.scale), p.scores);
    if (has_bias()) {
      load_block(operand(frame, 3, head).from(p.query, 0), p.bias, 0, 1, p.keys);
      const std::array<const void*, 2> terms{p.scores, p.bias};
      routines.find_map(ir::MapOp::add)(terms.data(), p.scores, p.keys);
    }
    routines.normalize({ir::NormKind::softmax, 0}, p.scores, p.scores, p.keys);
    p.totals[0] = std::isnan(p.scores[0]) ? p.scores[0] : 1;
    return {p.scores, 0};
  }

  void mix_values(const Head& head, const Panel& p, simd::Left weights, Rows<float> results) const {
    const simd::Routines& routines = simd::routines();
    routines.multiply({.rows = p.count,
                       .columns = value_head_size_,
                       .k_size = p.keys,
                       .a = weights,
                       .b = {head.values.data, head.values.stride, routines.panel_width},
                       .c = results});
    routines.divide_rows(results, p.count, value_head_size_, p.totals);
  }

  void run_panel(const Frame& frame, Workspace& workspace, const Head& head, int64_t query,
                 int64_t count) const {
    const int64_t width = simd::routines().panel_width;
    const int64_t keys = keys_seen_before(head, query + count);
    const Rows<float> room{workspace.partial.get(width * (2 * keys_ + head_size_ + 1)), width};
    const Panel panel{.query = query,
                      .count = count,
                      .keys = keys,
                      .scores = room[0],
                      .bias = room[keys_],
                      .queries = room[2 * keys_],
                      .totals = room[2 * keys_ + head_size_]};

    const int64_t stride = heads_ * value_head_size_;
    const int64_t row = head.batch * tiling_.rows.size + head.start + query;
    void* output = setup_.output().in(frame) +
                   (row * stride + head.index * value_head_size_) * size_of(dtype_);
    Rows<float> results{static_cast<float*>(output), stride};
    if (dtype_ != DType::f32)
      results = {workspace.sums.get(count * value_head_size_), value_head_size_};
    if (keys > 0) {
      mix_values(head, panel,
                 count == 1 ? weigh_one(frame, head, panel) : weigh_panel(frame, head, panel),
                 results);
    }
    for (int64_t i = 0; i < count; ++i) {
      if (keys <= 0 || (attention_.zero_undefined_rows && std::isnan(panel.totals[i])))
        std::fill_n(results[i], value_head_size_, 0.0F);
    }
    if (dtype_ != DType::f32) {
      store_block(as_matrix(results.data, DType::f32, value_head_size_), dtype_, output, stride,
                  count, value_head_size_);
    }
  }

  Setup setup_;
  ir::Attention attention_;
  DType dtype_;
  int64_t heads_;
  int64_t keys_;
  int64_t head_size_;
  int64_t value_head_size_;
  int64_t causal_offset_;
  int64_t all_heads_;
  TaskGrid tiling_;  ///< Its rows are the queries of one head.
};

}  // namespace

std::unique_ptr<Kernel> make_attention(const Setup& setup) {
  return std::make_unique<AttentionKernel>(setup);
}

}  // namespace headrace::cpu
