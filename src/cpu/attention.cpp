// Scores are computed transposed, as keys by one panel of queries. The keys are then the left of a
// product and need no packing, and the softmax runs down the lanes of vectors.
#include <algorithm>

#include "cpu/product.h"

namespace headrace::cpu {
namespace {

class Attention final : public Kernel {
 public:
  explicit Attention(const Setup& setup)
      : setup_(setup),
        attention_(*setup.step.core.as<ir::Attention>()),
        dtype_(setup.step.core.dtype()),
        heads_(setup.layout(0).shape[1]),
        keys_(setup.layout(1).shape[2]),
        depth_(setup.layout(0).shape[3]),
        value_depth_(setup.layout(2).shape[3]),
        causal_offset_(attention_.causal_offset.value_or(keys_).evaluate(setup.symbols)),
        all_heads_(setup.layout(0).shape[0] * heads_),
        tiling_{{setup.layout(0).shape[2], simd::routines().panel_width}, {1}} {
    spread(tiling_, all_heads_, keys_ * (depth_ + value_depth_), setup.threads);
  }

  void run(const Call& call) const override {
    const Split& queries = tiling_.rows;
    const int64_t width = simd::routines().panel_width;
    call.for_each(all_heads_ * queries.parts, [&](int64_t task, Workspace& workspace) {
      const int64_t part = task % queries.parts, end = queries.start(part + 1);
      const Head head = load_head(call, workspace, task / queries.parts, end);
      for (int64_t query = queries.start(part); query < end; query += width) {
        run_panel(call, workspace, head, query, std::min(width, end - query));
      }
    });
  }

 private:
  struct Head {
    int64_t index;
    Rows<const float> keys;
    Rows<const float> values;
  };

  Matrix operand(const Call& call, int k, int64_t head) const {
    const std::vector<int64_t>& strides = setup_.layout(k).strides;
    return Matrix{setup_.address(k).in(call), dtype_, strides[2], strides[3]}.shifted(
        head / heads_ * strides[0] + head % heads_ * strides[1]);
  }

  int64_t keys_seen_before(int64_t query) const { return std::min(keys_, query + causal_offset_); }

  /// Rows of float32 in whole vectors. Those that many panels will read are also made compact.
  Rows<const float> staged(const Matrix& source, int64_t rows, int64_t columns,
                           Scratch& scratch) const {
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

  Head load_head(const Call& call, Workspace& workspace, int64_t head, int64_t query_end) const {
    const int64_t keys = keys_seen_before(query_end);
    return {head, staged(operand(call, 1, head), keys, depth_, workspace.left),
            staged(operand(call, 2, head), keys, value_depth_, workspace.right)};
  }

  void add_bias(const Matrix& bias, float* memory, simd::ScorePanel& panel) const {
    if (bias.row_stride == 0 || panel.queries == 1) {
      load_block(bias, memory, 0, 1, panel.keys);
      panel.key_bias = memory;
    } else {
      panel.score_bias = pack_panels(bias.transposed(), panel.keys, panel.queries, memory).data;
    }
  }

  void run_panel(const Call& call, Workspace& workspace, const Head& head, int64_t query,
                 int64_t count) const {
    const simd::Routines& routines = simd::routines();
    const int64_t width = routines.panel_width, keys = keys_seen_before(query + count);
    float* scores = workspace.partial.get(width * (2 * keys_ + depth_ + value_depth_));
    float* bias = scores + width * keys_;
    float* queries = bias + width * keys_;
    float* results = queries + width * depth_;

    if (keys > 0) {
      const Matrix by_depth = operand(call, 0, head.index).from(query, 0).transposed();
      routines.multiply({keys,
                         round_up(count, routines.lanes),
                         depth_,
                         {head.keys.data, head.keys.stride},
                         pack_panels(by_depth, depth_, count, queries),
                         {scores, width}});
    }
    simd::ScorePanel panel{scores,
                           keys,
                           count,
                           static_cast<float>(attention_.scale),
                           nullptr,
                           nullptr,
                           keys_seen_before(query + 1),
                           attention_.zero_undefined_rows};
    if (setup_.step.core.inputs().size() > 3) {
      add_bias(operand(call, 3, head.index).from(query, 0), bias, panel);
    }
    routines.attention_weights(panel);

    const int64_t stride = heads_ * value_depth_;
    const int64_t row = head.index / heads_ * tiling_.rows.size + query;
    std::byte* output = setup_.output().in(call) +
                        (row * stride + head.index % heads_ * value_depth_) * size_of(dtype_);
    const bool direct = dtype_ == DType::f32;
    routines.multiply({count,
                       value_depth_,
                       keys,
                       {scores, 1, width},
                       {head.values.data, head.values.stride, width},
                       direct ? Rows<float>{reinterpret_cast<float*>(output), stride}
                              : Rows<float>{results, value_depth_}});
    if (!direct) {
      store_block(as_matrix(results, DType::f32, value_depth_), dtype_, output, stride, count,
                  value_depth_);
    }
  }

  Setup setup_;
  ir::Attention attention_;
  DType dtype_;
  int64_t heads_;
  int64_t keys_;
  int64_t depth_;
  int64_t value_depth_;
  int64_t causal_offset_;
  int64_t all_heads_;
  Tiling tiling_;  ///< Its rows are the queries of one head.
};

}  // namespace

std::unique_ptr<Kernel> make_attention(const Setup& setup) {
  return std::make_unique<Attention>(setup);
}

}  // namespace headrace::cpu
