// Scores are computed transposed, as keys by one panel of queries. The keys are then the left of a
// GEMM and need no packing, and the softmax runs down the lanes of vectors.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "cpu/matmul/gemm.h"
#include "ir/attention.h"

namespace headrace::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int64_t kAllKeys = int64_t{1} << 60;
constexpr int kBias = ir::Attention::kBiasOperand;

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
        causal_(attention_.causal.value_or(Causal{.offset = 0, .fill = -kInfinity, .adds = false})),
        causal_offset_(causal_.offset.evaluate(setup.symbols)),
        before_(attention_.band ? attention_.band->before.value_or(kAllKeys) : kAllKeys),
        after_(attention_.causal ? 0
               : attention_.band ? attention_.band->after.value_or(kAllKeys)
                                 : kAllKeys),
        all_heads_(sequences() * heads_),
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
      if (queries.start(part) < end) load_head(frame, workspace, head, queries.start(part), end);
      for (int64_t query = queries.start(part); query < end; query += width) {
        run_panel(frame, workspace, head, query, std::min(width, end - query));
      }
    });
  }

 private:
  using Causal = ir::Attention::Causal;
  using ZeroRows = ir::Attention::ZeroRows;

  struct Head {
    int64_t batch;
    int64_t index;
    int64_t start;  ///< Of its sequence, where those are packed.
    int64_t query_count;
    int64_t key_count;
    int64_t position = 0;   ///< Of its first query among the keys.
    int64_t first_key = 0;  ///< The one that `keys` and `values` begin with.
    Rows<const float> keys = {};
    Rows<const float> values = {};
    /// The largest magnitude in the keys, if any may be skipped. Not finite if a value is not.
    float key_bound = kInfinity;
  };

  bool is_packed() const { return attention_.longest_sequence.has_value(); }

  int64_t sequences() const {
    return is_packed() ? setup_.layout(attention_.starts_operand()).shape[0] - 1
                       : setup_.layout(0).shape[0];
  }

  int64_t longest(int k) const {
    return attention_.longest_sequence.value_or(setup_.layout(k).shape[2]).evaluate(setup_.symbols);
  }

  Head find_head(const Frame& frame, int64_t number) const {
    const int64_t batch = number / heads_;
    const auto integer = [&](int k) { return setup_.address(k).in<const int64_t>(frame)[batch]; };
    if (attention_.band) {
      return {batch,
              number % heads_,
              0,
              tiling_.rows.size,
              integer(attention_.lengths_operand()),
              integer(attention_.starts_operand())};
    }
    if (!is_packed()) return {batch, number % heads_, 0, tiling_.rows.size, keys_, causal_offset_};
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

  void load_head(const Frame& frame, Workspace& workspace, Head& head, int64_t first_query,
                 int64_t end_query) const {
    const simd::Routines& routines = simd::routines();
    head.first_key = first_key_seen(head, first_query);
    const int64_t keys = keys_visited(head, end_query) - head.first_key;
    if (keys <= 0) return;
    const auto lines = [&](int k) { return operand(frame, k, head).from(head.first_key, 0); };
    head.keys = staged(lines(1), keys, head_size_, workspace.left);
    head.values = staged(lines(2), keys, value_head_size_, workspace.right);
    const int64_t first_panel_end = std::min(first_query + routines.panel_width, head.query_count);
    if (attention_.causal && keys_seen_before(head, first_panel_end) < keys &&
        std::isfinite(routines.largest_magnitude(head.values, keys, value_head_size_))) {
      head.key_bound = routines.largest_magnitude(head.keys, keys, head_size_);
    }
  }

  /// Some queries of one head, with room for what is made of them.
  struct Panel {
    int64_t query;
    int64_t count;
    int64_t first_key;
    int64_t keys;
    float* scores;
    float* bias;
    float* fill;
    float* queries;
    float* packed_queries;
    float* totals;  ///< Of each query's weights. NaN if its softmax is undefined.

    /// From one of a query's weights to the next.
    int64_t key_stride() const { return count == 1 ? 1 : simd::routines().panel_width; }
  };

  /// Loads the queries, and settles how many keys they must visit.
  Panel start_panel(const Frame& frame, Workspace& workspace, const Head& head, int64_t query,
                    int64_t count) const {
    const simd::Routines& routines = simd::routines();
    const int64_t width = routines.panel_width;
    const int64_t first_key = first_key_seen(head, query);
    const int64_t keys = keys_visited(head, query + count) - first_key;
    const int64_t key_rows = (attention_.has_fill ? 3 : 2) * keys + 1;  // And one for a sink.
    const Rows<float> room{workspace.partial.get(width * (key_rows + 2 * head_size_ + 1)), width};
    Panel p{.query = query,
            .count = count,
            .first_key = first_key,
            .keys = keys,
            .scores = room[0],
            .bias = room[keys + 1],
            .fill = room[2 * keys + 1],
            .queries = room[key_rows],
            .packed_queries = room[key_rows + head_size_],
            .totals = room[key_rows + 2 * head_size_]};

    const int64_t elements = count * head_size_;
    load_block(operand(frame, 0, head).from(query, 0), p.queries, head_size_, count, head_size_);
    if (std::isfinite(head.key_bound)) {
      const double query_bound = routines.largest_magnitude({p.queries, 0}, 1, elements);
      if (query_bound * head.key_bound < skipping_limit(attention_, head_size_))
        p.keys = keys_seen_before(head, query + count);
    }
    const auto divisor = static_cast<float>(1 / attention_.query_scale);
    if (divisor != 1) routines.divide_rows({p.queries, 0}, 1, elements, &divisor);
    return p;
  }

  simd::ScoreTerm load_term(const Matrix& all, const Panel& p, float* room) const {
    const Matrix term = all.from(p.query, p.first_key);
    if (term.row_stride != 0 && p.count > 1)
      return {.by_score = pack_panels(term.transposed(), p.keys, p.count, room).data};
    load_block(term, room, 0, 1, p.keys);
    return {.by_key = room};
  }

  simd::ScorePanel describe_scores(const Frame& frame, const Head& head, const Panel& p) const {
    const auto term = [&](bool exists, int k, float* room) {
      return exists ? load_term(operand(frame, k, head), p, room) : simd::ScoreTerm{};
    };
    float sink = -kInfinity;
    if (attention_.has_sinks) {
      const Matrix sinks =
          as_matrix(setup_.address(attention_.sinks_operand()).in(frame), dtype_, 0);
      load_block(sinks.shifted(head.index), &sink, 0, 1, 1);
    }
    const int64_t position = head.position + p.query - p.first_key;
    return {.scores = p.scores,
            .keys = p.keys,
            .queries = p.count,
            .scale = static_cast<float>(attention_.scale),
            .softcap = static_cast<float>(attention_.softcap),
            .sink = sink,
            .bias = term(attention_.has_bias, kBias, p.bias),
            .fill = term(attention_.has_fill, attention_.fill_operand(), p.fill),
            .first_visible = std::max(position - before_, -p.count),
            .visible = std::min(position + after_ + 1, p.keys),
            .causal_fill = static_cast<float>(causal_.fill),
            .adds_causal_fill = causal_.adds,
            .totals = p.totals};
  }

  void weigh_panel(const Frame& frame, const Head& head, const Panel& p) const {
    const simd::Routines& routines = simd::routines();
    const Matrix by_column = as_matrix(p.queries, DType::f32, head_size_).transposed();
    routines.multiply({.rows = p.keys,
                       .columns = round_up(p.count, routines.lanes),
                       .k_size = head_size_,
                       .a = {head.keys[p.first_key - head.first_key], head.keys.stride},
                       .b = pack_panels(by_column, head_size_, p.count, p.packed_queries),
                       .c = {p.scores, routines.panel_width}});
    routines.attention_weights(describe_scores(frame, head, p));
  }

  // A decoder's lone query would fill one lane, so here lanes run along the head and the keys.
  void weigh_one(const Frame& frame, const Head& head, const Panel& p) const {
    const simd::Routines& routines = simd::routines();
    const simd::ScorePanel row = describe_scores(frame, head, p);
    float* scores = p.scores;
    const Rows<const float> keys{head.keys[p.first_key - head.first_key], head.keys.stride};
    const float scale = row.softcap != 0 ? row.scale / row.softcap : row.scale;
    routines.dot_rows(keys, p.keys, p.queries, head_size_, scale, scores);
    if (row.softcap != 0) {
      const std::array<const void*, 1> argument{scores};
      routines.find_map(ir::MapOp::tanh)(argument.data(), scores, p.keys);
      const float divisor = 1 / row.softcap;
      routines.divide_rows({scores, 0}, 1, p.keys, &divisor);
    }
    if (row.bias.by_key != nullptr) {
      const std::array<const void*, 2> terms{scores, row.bias.by_key};
      routines.find_map(ir::MapOp::add)(terms.data(), scores, p.keys);
    }
    if (row.fill.by_key != nullptr) {
      std::transform(scores, scores + p.keys, row.fill.by_key, scores,
                     [](float score, float fill) { return std::isnan(fill) ? score : fill; });
    }
    for (int64_t key = row.visible; key < p.keys; ++key)
      scores[key] = (row.adds_causal_fill ? scores[key] : 0) + row.causal_fill;
    scores[p.keys] = row.sink;
    routines.normalize({ir::NormKind::softmax, 0}, scores, scores,
                       p.keys + (attention_.has_sinks ? 1 : 0));
    p.totals[0] = std::isnan(scores[0]) ? scores[0] : 1;
  }

  bool is_wholly_masked(const Frame& frame, const Head& head, const Panel& p, int64_t i) const {
    const int64_t first = first_key_seen(head, p.query + i);
    const int64_t keys = keys_visited(head, p.query + i + 1) - first;
    if (keys <= 0 || !attention_.has_bias) return keys <= 0;
    load_block(operand(frame, kBias, head).from(p.query + i, first), p.bias, 0, 1, keys);
    return std::all_of(p.bias, p.bias + keys, [](float bias) { return bias == -kInfinity; });
  }

  void zero_undefined_rows(const Frame& frame, const Head& head, const Panel& p) const {
    const int64_t stride = p.key_stride();
    for (int64_t i = 0; i < p.count; ++i) {
      if (!std::isnan(p.totals[i])) continue;
      if (attention_.zero_rows == ZeroRows::masked && !is_wholly_masked(frame, head, p, i))
        continue;
      for (int64_t key = 0; key < p.keys; ++key) p.scores[key * stride + i] = 0;
      p.totals[i] = 1;
    }
  }

  // It is cheaper to divide the sums than the weights, but those sums may overflow.
  void mix_values(const Head& head, const Panel& p, Rows<float> results) const {
    const simd::Routines& routines = simd::routines();
    const int64_t stride = p.key_stride();
    const auto multiply = [&] {
      routines.multiply({.rows = p.count,
                         .columns = value_head_size_,
                         .k_size = p.keys,
                         .a = {p.scores, p.count == 1 ? 0 : 1, stride},
                         .b = {head.values[p.first_key - head.first_key], head.values.stride,
                               routines.panel_width},
                         .c = results});
    };
    multiply();
    if (std::isfinite(routines.largest_magnitude({results.data, results.stride}, p.count,
                                                 value_head_size_))) {
      routines.divide_rows(results, p.count, value_head_size_, p.totals);
      return;
    }
    for (int64_t key = 0; key < p.keys; ++key) {
      for (int64_t i = 0; i < p.count; ++i) p.scores[key * stride + i] /= p.totals[i];
    }
    multiply();
  }

  void run_panel(const Frame& frame, Workspace& workspace, const Head& head, int64_t query,
                 int64_t count) const {
    const int64_t stride = heads_ * value_head_size_;
    const int64_t row = head.batch * tiling_.rows.size + head.start + query;
    void* output = setup_.output().in(frame) +
                   (row * stride + head.index * value_head_size_) * size_of(dtype_);
    Rows<float> results{static_cast<float*>(output), stride};
    if (dtype_ != DType::f32)
      results = {workspace.sums.get(count * value_head_size_), value_head_size_};
    if (keys_visited(head, query + count) > first_key_seen(head, query)) {
      const Panel panel = start_panel(frame, workspace, head, query, count);
      if (count == 1) {
        weigh_one(frame, head, panel);
      } else {
        weigh_panel(frame, head, panel);
      }
      if (attention_.zero_rows != ZeroRows::none) zero_undefined_rows(frame, head, panel);
      mix_values(head, panel, results);
    } else {
      for (int64_t i = 0; i < count; ++i) std::fill_n(results[i], value_head_size_, 0.0F);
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
  Causal causal_;  ///< Says what becomes of the scores of later keys, in a band too.
  int64_t causal_offset_;
  int64_t before_;  ///< The keys that a query sees on either side of its position.
  int64_t after_;
  int64_t all_heads_;
  TaskGrid tiling_;  ///< Its rows are the queries of one head.
};

}  // namespace

std::unique_ptr<Kernel> make_attention(const Setup& setup) {
  return std::make_unique<AttentionKernel>(setup);
}

}  // namespace headrace::cpu
