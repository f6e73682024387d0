#include "ir/reference_attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace headrace::ir {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

class AttentionLoops {
 public:
  AttentionLoops(const Attention& attention, std::span<const Tensor> inputs, SymbolValues symbols)
      : attention_(attention),
        inputs_(inputs),
        heads_(inputs[0].shape()[1]),
        queries_(inputs[0].shape()[2]),
        keys_(inputs[1].shape()[2]),
        causal_offset_(attention.causal ? attention.causal->offset.evaluate(symbols) : 0) {}

  void run(const Tensor& result) const {
    const int64_t width = result.shape().back();
    double* output = result.elements<double>().data();
    for (int64_t batch = 0; batch < result.shape()[0]; ++batch) {
      for (int64_t index = 0; index < queries_; ++index) {
        for (int64_t head = 0; head < heads_; ++head, output += width)
          attend({batch, head, index}, {output, static_cast<size_t>(width)});
      }
    }
  }

 private:
  struct Query {
    int64_t batch;
    int64_t head;
    int64_t index;
  };

  struct Range {
    int64_t first;
    int64_t end;
  };

  std::span<const double> reals(int k) const { return inputs_[k].elements<const double>(); }
  std::span<const int64_t> integers(int k) const { return inputs_[k].elements<const int64_t>(); }

  /// Row `index` of operand `k`, in the head that serves the query.
  std::span<const double> line(int k, const Query& query, int64_t index) const {
    const std::vector<int64_t>& shape = inputs_[k].shape();
    const int64_t head = query.batch * shape[1] + query.head / (heads_ / shape[1]);
    return reals(k).subspan((head * shape[2] + index) * shape[3], shape[3]);
  }

  /// The keys that exist for the query.
  Range keys_of(const Query& query) const {
    if (attention_.longest_sequence) {
      const auto next =
          std::ranges::upper_bound(integers(attention_.starts_operand()), query.index);
      return {next[-1], *next};
    }
    if (!attention_.band) return {0, keys_};
    const auto& [before, after] = *attention_.band;
    const int64_t position = integers(attention_.starts_operand())[query.batch] + query.index;
    const int64_t length = integers(attention_.lengths_operand())[query.batch];
    return {before ? std::max<int64_t>(position - *before, 0) : 0,
            after ? std::min(position + *after + 1, length) : length};
  }

  double bias(const Query& query, int64_t key) const {
    return attention_.has_bias ? line(Attention::kBiasOperand, query, query.index)[key] : 0;
  }

  double logit(const Query& query, int64_t key) const {
    const auto q = line(0, query, query.index);
    double score = std::inner_product(q.begin(), q.end(), line(1, query, key).begin(), 0.0) *
                   attention_.query_scale * attention_.scale;
    if (const double cap = attention_.softcap; cap != 0) score = cap * std::tanh(score / cap);
    score += bias(query, key);
    if (attention_.has_fill) {
      const double fill = line(attention_.fill_operand(), query, query.index)[key];
      if (!std::isnan(fill)) return fill;
    }
    const auto& causal = attention_.causal;
    const bool is_later = causal && key > query.index + causal_offset_;
    return is_later ? (causal->adds ? score : 0) + causal->fill : score;
  }

  void attend(const Query& query, std::span<double> output) const {
    const auto [first, end] = keys_of(query);
    const double sink =
        attention_.has_sinks ? reals(attention_.sinks_operand())[query.head] : kHidden;
    std::vector<double> logits;
    double row_max = sink;
    bool is_masked = true;
    for (int64_t key = first; key < end; ++key) {
      logits.push_back(logit(query, key));
      row_max = std::max(row_max, logits.back());
      is_masked = is_masked && bias(query, key) == kHidden;
    }
    double total = std::exp(sink - row_max);
    for (const double x : logits) total += std::exp(x - row_max);

    const bool zeroes = attention_.zero_rows == Attention::ZeroRows::undefined ||
                        (attention_.zero_rows == Attention::ZeroRows::masked && is_masked);
    std::ranges::fill(output, 0);
    for (int64_t key = first; key < end; ++key) {
      double weight = std::exp(logits[key - first] - row_max) / total;
      if (zeroes && std::isnan(weight)) weight = 0;
      const auto value = line(2, query, key);
      for (size_t c = 0; c < output.size(); ++c) output[c] += weight * value[c];
    }
  }

  const Attention& attention_;
  std::span<const Tensor> inputs_;
  int64_t heads_;
  int64_t queries_;
  int64_t keys_;
  int64_t causal_offset_;
};

}  // namespace

void run_attention(const Attention& attention, std::span<const Tensor> inputs, const Tensor& result,
                   SymbolValues symbols) {
  AttentionLoops(attention, inputs, symbols).run(result);
}

Tensor appended(std::span<const Tensor> inputs, const std::vector<int64_t>& shape) {
  Tensor result(inputs[1].dtype(), shape);
  const int64_t row_bytes = shape[3] * static_cast<int64_t>(size_of(result.dtype()));
  const auto rows_of = [&](const Tensor& x, int64_t head) {
    return static_cast<std::byte*>(x.data()) + head * x.shape()[2] * row_bytes;
  };
  for (int64_t head = 0; head < shape[0] * shape[1]; ++head) {
    const int64_t start = inputs[2].elements<const int64_t>()[head / shape[1]];
    std::byte* next =
        std::copy_n(rows_of(inputs[0], head), start * row_bytes, rows_of(result, head));
    next = std::copy(rows_of(inputs[1], head), rows_of(inputs[1], head + 1), next);
    std::fill(next, rows_of(result, head + 1), std::byte{0});
  }
  return result;
}

}  // namespace headrace::ir
