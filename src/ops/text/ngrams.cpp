// TfIdfVectorizer: counts the runs of tokens that are in a pool.
#include <algorithm>
#include <array>
#include <unordered_map>
#include <utility>

#include "base/elements.h"
#include "ops/families.h"
#include "ops/ml/ml.h"
#include "ops/text/dictionary.h"

namespace headrace::ops {
namespace {

/// The pool as a tree of prefixes, whose edges are tokens.
class NgramCounter {
 public:
  NgramCounter(const Node& node, const Tensor& pool)
      : tokens_(pool),
        pool_size_(pool.element_count()),
        shortest_(node.count_attr("min_gram_length")),
        longest_(node.count_attr("max_gram_length")),
        most_skipped_(node.attr<int64_t>("max_skip_count")),
        weights_(node.list_attr<float>("weights")) {
    const auto mode = node.choice_attr("mode", {"TF", "IDF", "TFIDF"});
    counts_repeats_ = mode != "IDF";
    if (mode == "TF") weights_.clear();
    add_pool(tokens_.find(pool), node.attr<Integers>("ngram_counts"),
             node.attr<Integers>("ngram_indexes"));
    if (!weights_.empty() && std::ssize(weights_) < width_) {
      fail(ErrorKind::invalid_model, "there are {} weights for {} columns", weights_.size(),
           width_);
    }
  }

  Tensor count(const Tensor& text) const {
    Integers shape = text.shape();
    const int64_t length = std::exchange(shape.back(), width_);
    Tensor result(DType::f32, shape);
    const std::span<float> counts = result.elements<float>();
    std::ranges::fill(counts, 0);
    const Integers tokens = tokens_.find(text);
    for (int64_t row = 0; row * length < std::ssize(tokens); ++row) {
      const std::span<float> columns = counts.subspan(row * width_, width_);
      count_row(std::span(tokens).subspan(row * length, length), columns);
      for (int64_t i = 0; i < width_ && !weights_.empty(); ++i) columns[i] *= weights_[i];
    }
    return result;
  }

 private:
  static constexpr int64_t kNoColumn = -1;

  int64_t edge(int64_t prefix, int64_t token) const { return prefix * pool_size_ + token; }

  /// The runs of `n` tokens start at `starts[n - 1]` in the pool, and each has a column.
  void add_pool(const Integers& pool, Integers starts, const Integers& columns) {
    starts.push_back(pool_size_);
    if (starts.front() < 0 || !std::ranges::is_sorted(starts)) {
      fail(ErrorKind::invalid_model, "'ngram_counts' does not fit a pool of {} tokens", pool_size_);
    }
    auto column = columns.begin();
    for (int64_t n = 1; n < std::ssize(starts); ++n) {
      for (int64_t first = starts[n - 1]; first + n <= starts[n]; first += n) {
        if (column == columns.end() || *column < 0 || *column > kLargestAttribute) {
          fail(ErrorKind::invalid_model, "'ngram_indexes' lacks a valid column for an n-gram");
        }
        int64_t prefix = 0;
        for (const int64_t token : std::span(pool).subspan(first, n)) {
          const auto [child, added] = children_.emplace(edge(prefix, token), columns_.size());
          if (added) columns_.push_back(kNoColumn);
          prefix = child->second;
        }
        columns_[prefix] = *column;
        width_ = std::max(width_, *column++ + 1);
      }
    }
  }

  void count_row(std::span<const int64_t> tokens, std::span<float> counts) const {
    const int64_t length = std::ssize(tokens);
    for (int64_t skipped = 0; skipped <= std::min(most_skipped_, length); ++skipped) {
      // A single token is the same run whatever is skipped.
      const int64_t shortest = skipped == 0 ? shortest_ : std::max<int64_t>(shortest_, 2);
      for (int64_t first = 0; first < length; ++first) {
        int64_t prefix = 0;
        for (int64_t n = 1, i = first; n <= longest_ && i < length; ++n, i += skipped + 1) {
          if (tokens[i] == Dictionary::kMissing) break;
          const auto child = children_.find(edge(prefix, tokens[i]));
          if (child == children_.end()) break;
          prefix = child->second;
          if (n < shortest || columns_[prefix] == kNoColumn) continue;
          float& count = counts[columns_[prefix]];
          count = counts_repeats_ ? count + 1 : 1;
        }
      }
    }
  }

  Dictionary tokens_;
  int64_t pool_size_;
  int64_t shortest_;
  int64_t longest_;
  int64_t most_skipped_;
  std::vector<float> weights_;
  bool counts_repeats_ = true;
  int64_t width_ = 0;
  std::unordered_map<int64_t, int64_t> children_;  ///< By `edge`.
  Integers columns_{kNoColumn};                    ///< Of each prefix; the first is the empty one.
};

Value lower_tf_idf(const Node& node) {
  require_rank(node.any_input(0), "the input", 1, 2);
  const auto counter = node.prepared(
      [&] { return NgramCounter(node, required_list(node, {"pool_strings", "pool_int64s"})); });
  const auto step = [counter](std::span<const Tensor> inputs, StepContext& /*context*/) {
    return Tensors{counter->count(inputs[0])};
  };
  return node.run({step}, {node.any_input(0)}).front();
}

constexpr auto kOperators = std::to_array<Operator>({
    {"TfIdfVectorizer", lower_tf_idf, 1,
     "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s "
     "pool_strings weights"},
});

}  // namespace

std::span<const Operator> ngram_operators() { return kOperators; }

}  // namespace headrace::ops
