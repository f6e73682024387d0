// Scores are computed transposed, as keys by one panel of queries. The keys are then the left of a
// GEMM and need no packing, and the softmax runs down the lanes of vectors.
#include <algorithm>
#include <cmath>

#include "cpu/kernels/attention_base.h"
#include "cpu/matmul/gemm.h"
#include "ir/attention.h"

namespace headrace::cpu {
namespace {

class AttentionKernel final : public AttentionBase {
 public:
  explicit AttentionKernel(const Setup& setup)
      : AttentionBase(setup),
        all_heads_(sequences() * heads_),
        tiling_{{queries_, simd::routines().panel_width}, {1}} {
    spread(tiling_, all_heads_, keys_ * (head_size_ + value_head_size_), setup.threads);
  }

  void run(const Frame& frame) const override {
    const Split& queries = tiling_.rows;
    const int64_t width = simd::routines().panel_width;
    frame.for_each(all_heads_ * queries.parts, [&](int64_t task, Workspace& workspace) {
      LoadedHead head{find_head(frame, task / queries.parts)};
      const int64_t part = task % queries.parts;
      const int64_t end = std::min(queries.start(part + 1), head.query_count);
      if (queries.start(part) < end) load_head(frame, workspace, head, queries.start(part), end);
      for (int64_t query = queries.start(part); query < end; query += width) {
        run_panel(frame, workspace, head, query, std::min(width, end - query));
      }
    });
  }

 private:
  struct LoadedHead : Head {
    int64_t first_key = 0;  ///< The one that `keys` and `values` begin with.
    Rows<const float> keys = {};
    Rows<const float> values = {};
    /// The largest magnitude in the keys, if any may be skipped. Not finite if a value is not.
    float key_bound = kInfinity;
  };

  void load_head(const Frame& frame, Workspace& workspace, LoadedHead& head, int64_t first_query,
                 int64_t end_query) const {
    const simd::Routines& routines = simd::routines();
    head.first_key = first_key_seen(head, first_query);
    const int64_t keys = keys_visited(head, end_query) - head.first_key;
    if (keys <= 0) return;
    const auto lines = [&](int k) { return operand(frame, k, head).from(head.first_key, 0); };
    const bool is_read_often = queries_ > 2 * routines.panel_width;
    head.keys = staged(lines(1), keys, head_size_, is_read_often, workspace.left);
    head.values = staged(lines(2), keys, value_head_size_, is_read_often, workspace.right);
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
  };

  /// Loads the queries, and settles how many keys they must visit.
  Panel start_panel(const Frame& frame, Workspace& workspace, const LoadedHead& head, int64_t query,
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

  simd::ScorePanel describe_scores(const Frame& frame, const LoadedHead& head,
                                   const Panel& p) const {
    const auto term = [&](bool exists, int k, float* room) {
      return exists ? load_term(operand(frame, k, head), p, room) : simd::ScoreTerm{};
    };
    const int64_t position = head.position + p.query - p.first_key;
    return {.scores = p.scores,
            .keys = p.keys,
            .queries = p.count,
            .scale = static_cast<float>(attention_.scale),
            .softcap = static_cast<float>(attention_.softcap),
            .sink = sink_of(frame, head),
            .bias = term(attention_.has_bias, kBias, p.bias),
            .fill = term(attention_.has_fill, attention_.fill_operand(), p.fill),
            .first_visible = std::max(position - before_, -p.count),
            .visible = std::min(position + after_ + 1, p.keys),
            .causal_fill = static_cast<float>(causal_.fill),
            .adds_causal_fill = causal_.adds,
            .totals = p.totals};
  }

  void weigh_panel(const Frame& frame, const LoadedHead& head, const Panel& p) const {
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

  void zero_undefined_rows(const Frame& frame, const LoadedHead& head, const Panel& p) const {
    const int64_t stride = simd::routines().panel_width;
    for (int64_t i = 0; i < p.count; ++i) {
      if (!std::isnan(p.totals[i])) continue;
      if (!zeroes_undefined_row(frame, head, p.query + i, p.bias)) continue;
      for (int64_t key = 0; key < p.keys; ++key) p.scores[key * stride + i] = 0;
      p.totals[i] = 1;
    }
  }

  // It is cheaper to divide the sums than the weights, but those sums may overflow.
  void mix_values(const LoadedHead& head, const Panel& p, Rows<float> results) const {
    const simd::Routines& routines = simd::routines();
    const int64_t stride = routines.panel_width;
    const auto multiply = [&] {
      routines.multiply({.rows = p.count,
                         .columns = value_head_size_,
                         .k_size = p.keys,
                         .a = {p.scores, 1, stride},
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

  void run_panel(const Frame& frame, Workspace& workspace, const LoadedHead& head, int64_t query,
                 int64_t count) const {
    const int64_t stride = heads_ * value_head_size_;
    void* output = output_of(frame, head, query);
    Rows<float> results{static_cast<float*>(output), stride};
    if (dtype_ != DType::f32)
      results = {workspace.sums.get(count * value_head_size_), value_head_size_};
    if (keys_visited(head, query + count) > first_key_seen(head, query)) {
      const Panel panel = start_panel(frame, workspace, head, query, count);
      weigh_panel(frame, head, panel);
      zero_undefined_rows(frame, head, panel);
      mix_values(head, panel, results);
    } else {
      for (int64_t i = 0; i < count; ++i) std::fill_n(results[i], value_head_size_, 0.0F);
    }
    if (dtype_ != DType::f32) {
      store_block(as_matrix(results.data, DType::f32, value_head_size_), dtype_, output, stride,
                  count, value_head_size_);
    }
  }

  int64_t all_heads_;
  TaskGrid tiling_;  ///< Its rows are the queries of one head.
};

}  // namespace

std::unique_ptr<Kernel> make_attention(const Setup& setup) {
  if (std::unique_ptr<Kernel> decoding = make_decode_attention(setup)) return decoding;
  return std::make_unique<AttentionKernel>(setup);
}

}  // namespace headrace::cpu
