// Decode attention, whose pace memory sets. A task takes a chunk of one key head for all the
// queries of its GQA group, so keys are read once and a long context is shared among threads. The
// chunks' results are merged in order, and so do not depend on the number of threads.
#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/formula/map_functions.h"
#include "cpu/kernels/attention_base.h"

namespace headrace::cpu {
namespace {

constexpr int64_t kMostQueries = 4;
constexpr int64_t kChunkKeys = 256;
/// Elements of keys and values that outweigh the cost of handing them to another thread.
constexpr int64_t kLeastTaskElements = 1 << 14;

class DecodeAttentionKernel final : public AttentionBase {
 public:
  explicit DecodeAttentionKernel(const Setup& setup)
      : AttentionBase(setup),
        group_(heads_ / setup.layout(1).shape[1]),
        groups_(sequences() * heads_ / group_),
        rows_(group_ * queries_) {}

  void run(const Frame& frame) const override {
    int64_t most_keys = 1;
    for (int64_t batch = 0; batch < sequences(); ++batch)
      most_keys = std::max(most_keys, keys_of(find_head(frame, batch * heads_)).count);
    const int64_t chunks = ceil_div(most_keys, kChunkKeys);
    const int64_t chunk_elements =
        std::min(most_keys, kChunkKeys) * (head_size_ + value_head_size_);
    const Split tasks = Split::at_most(kLeastTaskElements / chunk_elements, groups_ * chunks);
    if (chunks == 1) {
      frame.for_each(tasks.parts, [&](int64_t task, Workspace& workspace) {
        const Partials own = partials_in(workspace.sums, 1);
        for (int64_t group = tasks.start(task); group < tasks.start(task + 1); ++group) {
          attend(frame, workspace, group, 0, own);
          merge(frame, workspace, group, own);
        }
      });
      return;
    }
    const Partials all = partials_in(frame.shared.sums, groups_ * chunks);
    frame.for_each(tasks.parts, [&](int64_t task, Workspace& workspace) {
      for (int64_t i = tasks.start(task); i < tasks.start(task + 1); ++i)
        attend(frame, workspace, i / chunks, i % chunks, all.from(i * rows_));
    });
    const Split merges = split_rows(groups_, chunks * rows_ * value_head_size_);
    frame.for_each(merges.parts, [&](int64_t task, Workspace& workspace) {
      for (int64_t group = merges.start(task); group < merges.start(task + 1); ++group)
        merge(frame, workspace, group, all.from(group * chunks * rows_));
    });
  }

 private:
  struct Keys {
    int64_t first;
    int64_t count;
  };

  /// For each chunk in turn, a row for each of the group's queries.
  struct Partials {
    Rows<float> means;  ///< Of the chunk's values, by its own softmax.
    simd::SoftmaxPart* parts;

    Partials from(int64_t row) const { return {means.from(row, 0), parts + row}; }
  };

  Partials partials_in(ScratchBuffer& scratch, int64_t chunks) const {
    const int64_t rows = chunks * rows_;
    float* room = scratch.get(rows * (value_head_size_ + 2));
    return {{room, value_head_size_},
            reinterpret_cast<simd::SoftmaxPart*>(room + rows * value_head_size_)};
  }

  /// Those that any of the head's queries visits.
  Keys keys_of(const Head& head) const {
    const int64_t first = first_key_seen(head, 0);
    return {first, std::max<int64_t>(keys_visited(head, queries_) - first, 0)};
  }

  /// The head of one of a group's rows, which hold each head's queries in turn.
  Head head_of_row(Head first, int64_t row) const {
    first.index += row / queries_;
    return first;
  }

  void attend(const Frame& frame, Workspace& workspace, int64_t group, int64_t chunk,
              const Partials& result) const {
    const simd::Routines& routines = simd::routines();
    const Head head = find_head(frame, group * group_);
    const Keys all = keys_of(head);
    const Keys keys{all.first + chunk * kChunkKeys,
                    std::min(kChunkKeys, all.count - chunk * kChunkKeys)};
    if (keys.count <= 0) return;
    const int64_t width = round_up(head_size_, routines.lanes);
    float* room = workspace.partial.get(rows_ * (width + kChunkKeys) + kChunkKeys);
    const Rows<float> queries{room, width};
    const Rows<float> scores{queries[rows_], kChunkKeys};
    std::fill_n(queries.data, rows_ * width, 0.0F);
    for (int64_t row = 0; row < rows_; row += queries_) {
      load_block(operand(frame, 0, head_of_row(head, row)), queries[row], width, queries_,
                 head_size_);
    }
    divide(queries.data, rows_ * width, 1 / attention_.query_scale);

    const auto lines = [&](int k, int64_t size) {
      return staged(operand(frame, k, head).from(keys.first, 0), keys.count, size, false,
                    workspace.left);
    };
    const double scale = attention_.scale / (attention_.softcap != 0 ? attention_.softcap : 1);
    routines.score_keys({queries, rows_, lines(1, head_size_), keys.count, width,
                         static_cast<float>(scale), scores});
    for (int64_t row = 0; row < rows_; ++row) {
      make_logits(frame, head_of_row(head, row), row % queries_, keys, scores[row], scores[rows_]);
      result.parts[row] = routines.partial_softmax(scores[row], keys.count);
    }
    const Rows<const float> values = lines(2, value_head_size_);
    routines.multiply({.rows = rows_,
                       .columns = value_head_size_,
                       .k_size = keys.count,
                       .a = {scores.data, scores.stride},
                       .b = {values.data, values.stride, routines.panel_width},
                       .c = result.means});
  }

  static void divide(float* x, int64_t count, double by) {
    const auto divisor = static_cast<float>(by);
    if (divisor != 1) simd::routines().divide_rows({x, 0}, 1, count, &divisor);
  }

  /// Caps, biases and masks one query's scores. `term` is room for as many.
  void make_logits(const Frame& frame, const Head& head, int64_t query, const Keys& keys,
                   float* scores, float* term) const {
    const std::array<const void*, 2> arguments{scores, term};
    const auto apply = [&](ir::MapOp op) {
      map_function(op, DType::f32)(arguments.data(), scores, keys.count);
    };
    const auto load_term = [&](int k) {
      load_block(operand(frame, k, head).from(query, keys.first), term, 0, 1, keys.count);
    };
    if (attention_.softcap != 0) {
      apply(ir::MapOp::tanh);
      divide(scores, keys.count, 1 / attention_.softcap);
    }
    if (attention_.has_bias) {
      load_term(kBias);
      apply(ir::MapOp::add);
    }
    if (attention_.has_fill) {
      load_term(attention_.fill_operand());
      std::transform(scores, scores + keys.count, term, scores,
                     [](float score, float fill) { return std::isnan(fill) ? score : fill; });
    }
    const auto in_chunk = [&](int64_t key) {
      return std::clamp<int64_t>(key - keys.first, 0, keys.count);
    };
    for (int64_t key = in_chunk(keys_seen_before(head, query + 1)); key < keys.count; ++key)
      scores[key] = (causal_.adds ? scores[key] : 0) + static_cast<float>(causal_.fill);
    std::fill_n(scores, in_chunk(first_key_seen(head, query)), -kInfinity);
  }

  void merge(const Frame& frame, Workspace& workspace, int64_t group,
             const Partials& partials) const {
    const Head first = find_head(frame, group * group_);
    const int64_t keys = keys_of(first).count;
    const int64_t chunks = ceil_div(keys, kChunkKeys);
    float* mean = workspace.partial.get(value_head_size_ + chunks + keys);
    float* shares = mean + value_head_size_;
    for (int64_t row = 0; row < rows_; ++row) {
      const Head head = head_of_row(first, row);
      const Partials own = partials.from(row);
      const bool is_defined = share_out(own.parts, chunks, sink_of(frame, head), shares);
      if (!is_defined && zeroes_undefined_row(frame, head, row % queries_, shares + chunks))
        std::fill_n(shares, chunks, 0.0F);
      std::fill_n(mean, value_head_size_, 0.0F);
      for (int64_t chunk = 0; chunk < chunks; ++chunk) {
        std::transform(mean, mean + value_head_size_, own.means[chunk * rows_], mean,
                       [share = shares[chunk]](float sum, float x) { return sum + share * x; });
      }
      store_block(as_matrix(mean, DType::f32, 0), dtype_, output_of(frame, head, row % queries_), 0,
                  1, value_head_size_);
    }
  }

  /// Finds each chunk's share of one query's weight. Returns false if they are NaN.
  bool share_out(const simd::SoftmaxPart* parts, int64_t chunks, float sink, float* shares) const {
    float maximum = sink;
    for (int64_t chunk = 0; chunk < chunks; ++chunk)
      maximum = std::max(maximum, parts[chunk * rows_].maximum);
    float total = std::exp(sink - maximum);
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      const simd::SoftmaxPart& part = parts[chunk * rows_];
      shares[chunk] = part.total * std::exp(part.maximum - maximum);
      total += shares[chunk];
    }
    for (int64_t chunk = 0; chunk < chunks; ++chunk) shares[chunk] /= total;
    return !std::isnan(total);
  }

  int64_t group_;  ///< The query heads that share keys and values.
  int64_t groups_;
  int64_t rows_;  ///< The queries of a group.
};

}  // namespace

std::unique_ptr<Kernel> make_decode_attention(const Setup& setup) {
  const bool is_packed = setup.step.core.as<ir::Attention>()->longest_sequence.has_value();
  if (is_packed || setup.layout(0).shape[2] > kMostQueries) return nullptr;
  return std::make_unique<DecodeAttentionKernel>(setup);
}

}  // namespace headrace::cpu
