// A walk down a tree is a chain of loads, each waiting for the last, with a turn that no processor
// can predict. So several walks go side by side, and each picks its next node without branching.
#include "ops/ml/forest.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <memory>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"

namespace headrace::ops {
namespace {

using Test = Trees::Test;
using Aggregate = Trees::Aggregate;

void require_in_range(int64_t index, size_t count, const char* what) {
  if (index >= 0 && std::cmp_less(index, count)) return;
  fail(ErrorKind::invalid_model, "a tree names {} {}, but there are {}", what, index, count);
}

/// The branches in an order where each comes before its children, and near them.
std::vector<int64_t> branch_order(const Trees& trees) {
  std::vector<int> parents(trees.branches.size());
  const auto for_each_child = [&](int64_t index, auto visit) {
    for (const Trees::Child& link :
         {trees.branches[index].if_false, trees.branches[index].if_true}) {
      require_in_range(link.index, link.is_leaf ? trees.leaves.size() : parents.size(),
                       link.is_leaf ? "leaf" : "node");
      if (!link.is_leaf) visit(link.index);
    }
  };
  for (int64_t i = 0; i < std::ssize(parents); ++i)
    for_each_child(i, [&](int64_t child) { ++parents[child]; });
  std::vector<int64_t> order, ready;
  for (int64_t i = std::ssize(parents); i-- > 0;) {
    if (parents[i] == 0) ready.push_back(i);
  }
  while (!ready.empty()) {
    order.push_back(ready.back());
    ready.pop_back();
    for_each_child(order.back(), [&](int64_t child) {
      --parents[child];
      if (parents[child] == 0) ready.push_back(child);
    });
  }
  if (order.size() != parents.size()) fail(ErrorKind::invalid_model, "a tree has a cycle");
  return order;
}

/// The largest `T` that is at most `limit`, or below it if `strictly`; NaN if there is none.
template <class T>
T largest_within(double limit, bool strictly) {
  constexpr T kLowest = -std::numeric_limits<T>::infinity();
  const auto nearest = static_cast<T>(limit);
  if (!(nearest > limit) && !(strictly && nearest == limit)) return nearest;
  return nearest == kLowest ? std::numeric_limits<T>::quiet_NaN()
                            : std::nextafter(nearest, kLowest);
}

template <class T>
class Forest {
 public:
  explicit Forest(const Trees& trees)
      : first_leaf_(static_cast<uint32_t>(trees.branches.size())),
        targets_(trees.target_count),
        aggregate_(trees.aggregate),
        base_values_(trees.base_values) {
    const std::vector<int64_t> order = branch_order(trees);
    std::vector<uint32_t> places(order.size());
    for (uint32_t i = 0; i < order.size(); ++i) places[order[i]] = i;
    const auto place_of = [&](Trees::Child link) {
      return link.is_leaf ? static_cast<uint32_t>(first_leaf_ + link.index) : places[link.index];
    };
    for (const int64_t index : order) {
      const Trees::Branch& branch = trees.branches[index];
      add_branch(branch, {place_of(branch.if_true), place_of(branch.if_false)});
    }
    for (const std::vector<Trees::Vote>& votes : trees.leaves) add_leaf(votes);
    for (const Trees::Child& root : trees.roots) {
      require_in_range(root.index, root.is_leaf ? trees.leaves.size() : places.size(), "root");
      roots_.push_back(place_of(root));
    }
  }

  Tensor score(const Tensor& features, StepContext& context) const {
    constexpr int64_t kBlock = 256;
    constexpr int64_t kLeastWalks = 100;
    constexpr int64_t kMostGroups = 8;
    const int64_t rows = features.shape()[0], width = features.shape()[1];
    if (width < width_) {
      fail(ErrorKind::invalid_argument, "the input has {} features, but the trees read {}", width,
           width_);
    }
    Tensor scores(features.dtype(), {rows, targets_});
    const auto score_rows = [&](int64_t first, int64_t count, int64_t groups) {
      std::vector<double> totals(groups * count * targets_, adds() ? 0 : NAN);
      context.parallel_for(groups, [&](int64_t group) {
        context.check_cancelled();
        const size_t start = roots_.size() * group / groups;
        const size_t end = roots_.size() * (group + 1) / groups;
        walk_any(std::span(roots_).subspan(start, end - start),
                 features.elements<const T>().data() + first * width, count, width,
                 totals.data() + group * count * targets_);
      });
      write_scores(totals, scores.elements<T>().subspan(first * targets_, count * targets_));
    };
    // Threads share a few rows by each taking some of the trees.
    if (rows <= 4 * kBlock) {
      const auto groups = std::clamp<size_t>(rows * roots_.size() / kLeastWalks, 1, kMostGroups);
      score_rows(0, rows, static_cast<int64_t>(std::bit_floor(groups)));
      return scores;
    }
    context.parallel_for(ceil_div(rows, kBlock), [&](int64_t block) {
      score_rows(block * kBlock, std::min(kBlock, rows - block * kBlock), 1);
    });
    return scores;
  }

 private:
  // Walks that share a row have registers to spare, and more misses of the cache to hide.
  static constexpr size_t kRowLanes = 8, kTreeLanes = 16;
  using Roots = std::span<const uint32_t>;

  /// Leads to `next[0]` if the feature is at most the limit. A leaf leads to itself.
  struct Node {
    T limit;
    uint32_t feature;
    std::array<uint32_t, 2> next;
  };
  /// What few nodes need: a way for NaN other than the second, or a set in place of the limit.
  struct Rarities {
    bool nan_goes_first = false;
    int32_t set = -1;
  };

  void add_branch(const Trees::Branch& branch, std::array<uint32_t, 2> next) {
    require_in_range(branch.feature, std::numeric_limits<int32_t>::max(), "feature");
    width_ = std::max(width_, branch.feature + 1);
    const Test test = branch.test;
    const bool is_negated =
        test == Test::at_least || test == Test::greater || test == Test::unequal;
    if (is_negated) std::swap(next[0], next[1]);
    nodes_.push_back(
        {largest_within<T>(branch.threshold, test == Test::less || test == Test::at_least),
         static_cast<uint32_t>(branch.feature), next});
    Rarities& rare = rarities_.emplace_back(
        Rarities{(branch.nan_is_true || test == Test::unequal) != is_negated});
    diverts_nan_ = diverts_nan_ || rare.nan_goes_first;
    if (test < Test::equal) return;
    rare.set = static_cast<int32_t>(sets_.size());
    std::ranges::sort(
        sets_.emplace_back(test == Test::member ? branch.members : std::vector{branch.threshold}));
  }

  void add_leaf(const std::vector<Trees::Vote>& votes) {
    const auto self = static_cast<uint32_t>(nodes_.size());
    nodes_.push_back({0, 0, {self, self}});
    rarities_.emplace_back();
    for (const Trees::Vote& vote : votes) {
      require_in_range(vote.target, targets_, "target");
      // Most leaves of a classifier vote 0 for all classes but one.
      if (vote.weight != 0 || !adds()) votes_.push_back(vote);
    }
    vote_starts_.push_back(static_cast<uint32_t>(votes_.size()));
  }

  bool adds() const { return aggregate_ == Aggregate::sum || aggregate_ == Aggregate::average; }

  template <bool kRare>
  uint32_t after(uint32_t place, const T* row) const {
    const Node& node = nodes_[place];
    const T x = row[node.feature];
    bool goes_first = x <= node.limit;
    if constexpr (kRare) {
      const Rarities& rare = rarities_[place];
      if (rare.set >= 0) goes_first = std::ranges::binary_search(sets_[rare.set], double{x});
      if (std::isnan(x)) goes_first = rare.nan_goes_first;
    }
    return node.next[goes_first ? 0 : 1];
  }

  template <bool kRare, size_t kLanes, class RowOf>
  std::array<uint32_t, kLanes> leaves_below(std::array<uint32_t, kLanes> places,
                                            const RowOf& row_of) const {
    // A fold keeps each place in a register, where g++ would leave a loop over them rolled.
    const auto descend = [&]<size_t... kLane>(std::index_sequence<kLane...> /*lanes*/) {
      while (((places[kLane] < first_leaf_) || ...)) {
        ((places[kLane] = after<kRare>(places[kLane], row_of(kLane))), ...);
      }
    };
    descend(std::make_index_sequence<kLanes>());
    return places;
  }

  /// Totals start at 0 where they add up, and otherwise at NaN, which any vote replaces.
  double with_vote(double total, double weight) const {
    if (adds()) return total + weight;
    return aggregate_ == Aggregate::minimum ? std::fmin(total, weight) : std::fmax(total, weight);
  }

  void count_votes(uint32_t place, double* totals) const {
    const uint32_t leaf = place - first_leaf_;
    for (uint32_t i = vote_starts_[leaf]; i < vote_starts_[leaf + 1]; ++i) {
      const auto [target, weight] = votes_[i];
      totals[target] = with_vote(totals[target], weight);
    }
  }

  // Whole groups of rows take one tree at a time, which then stays in cache. Each row that is left
  // takes several trees at a time.
  template <bool kRare>
  void walk(Roots roots, const T* features, int64_t count, int64_t width, double* totals) const {
    const int64_t grouped = count - count % int64_t{kRowLanes};
    for (size_t tree = 0; grouped > 0 && tree < roots.size(); ++tree) {
      std::array<uint32_t, kRowLanes> places{};
      std::array<const T*, kRowLanes> rows{};
      places.fill(roots[tree]);
      for (int64_t first = 0; first < grouped; first += kRowLanes) {
        for (size_t lane = 0; lane < kRowLanes; ++lane)
          rows[lane] = features + (first + lane) * width;
        const auto leaves = leaves_below<kRare>(places, [&](size_t lane) { return rows[lane]; });
        for (size_t lane = 0; lane < kRowLanes; ++lane)
          count_votes(leaves[lane], totals + (first + lane) * targets_);
      }
    }
    for (int64_t row = grouped; row < count; ++row) {
      for (size_t first = 0; first < roots.size(); first += kTreeLanes) {
        const size_t lanes = std::min(kTreeLanes, roots.size() - first);
        std::array<uint32_t, kTreeLanes> places{};
        places.fill(first_leaf_);
        std::copy_n(&roots[first], lanes, places.begin());
        const auto leaves =
            leaves_below<kRare>(places, [x = features + row * width](size_t) { return x; });
        for (size_t lane = 0; lane < lanes; ++lane)
          count_votes(leaves[lane], totals + row * targets_);
      }
    }
  }

  void walk_any(Roots roots, const T* features, int64_t count, int64_t width,
                double* totals) const {
    const auto is_nan = [](T x) { return std::isnan(x); };
    if (!sets_.empty() ||
        (diverts_nan_ && std::any_of(features, features + count * width, is_nan))) {
      walk<true>(roots, features, count, width, totals);
    } else {
      walk<false>(roots, features, count, width, totals);
    }
  }

  /// `totals` has one for each score, from each group of trees in turn.
  void write_scores(std::span<const double> totals, std::span<T> scores) const {
    const auto divisor = static_cast<double>(aggregate_ == Aggregate::average ? roots_.size() : 1);
    for (size_t i = 0; i < scores.size(); ++i) {
      double total = totals[i];
      for (size_t k = i + scores.size(); k < totals.size(); k += scores.size())
        total = with_vote(total, totals[k]);
      total = !adds() && std::isnan(total) ? 0 : total / divisor;
      const size_t target = i % targets_;
      scores[i] = static_cast<T>(total + (target < base_values_.size() ? base_values_[target] : 0));
    }
  }

  std::vector<Node> nodes_;  ///< The branches, and then the leaves.
  std::vector<Rarities> rarities_;
  std::vector<std::vector<double>> sets_;
  std::vector<uint32_t> roots_;
  std::vector<Trees::Vote> votes_;
  std::vector<uint32_t> vote_starts_{0};  ///< For each leaf, and then their end.
  uint32_t first_leaf_;
  int64_t width_ = 0;
  bool diverts_nan_ = false;
  int64_t targets_;
  Aggregate aggregate_;
  std::vector<double> base_values_;
};

template <class T>
Opaque step_on(const Trees& trees) {
  return {[forest = std::make_shared<const Forest<T>>(trees)](std::span<const Tensor> inputs,
                                                              StepContext& context) {
    return Tensors{forest->score(inputs[0], context)};
  }};
}

}  // namespace

Opaque make_forest(const Trees& trees, DType dtype) {
  return dtype == DType::f32 ? step_on<float>(trees) : step_on<double>(trees);
}

}  // namespace headrace::ops
