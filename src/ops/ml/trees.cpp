// The tree ensembles of ai.onnx.ml, from their parallel lists of attributes.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/elements.h"
#include "ops/families.h"
#include "ops/ml/forest.h"
#include "ops/ml/ml.h"

namespace headrace::ops {
namespace {

template <class List>
List with_length(List list, size_t length, std::string_view name) {
  if (list.size() == length) return list;
  fail(ErrorKind::invalid_model, "attribute '{}' has {} entries, not {}", name, list.size(),
       length);
}

Integers column(const Node& node, const std::string& name, size_t length) {
  return with_length(node.list_attr<int64_t>(name), length, name);
}

std::vector<double> real_column(const Node& node, const std::string& name, size_t length) {
  return with_length(reals_of(node, {name, name + "_as_tensor"}), length, name);
}

Integers nan_column(const Node& node, size_t length) {
  const std::string name = "nodes_missing_value_tracks_true";
  return find_list(node, {name}) ? column(node, name, length) : Integers(length);
}

template <class Enum>
Enum numbered(int64_t number, Enum last, std::string_view name) {
  if (number >= 0 && number <= static_cast<int64_t>(last)) return static_cast<Enum>(number);
  fail(ErrorKind::invalid_model, "attribute '{}' holds an unknown value", name);
}

/// The form of opset 5, which lists branches and leaves apart and links them by position.
Trees read_positional(const Node& node) {
  const Integers features = node.list_attr<int64_t>("nodes_featureids");
  const size_t count = features.size();
  const auto tests = real_column(node, "nodes_modes", count);
  const auto splits = real_column(node, "nodes_splits", count);
  const Integers nans = nan_column(node, count);
  const Integers trues = column(node, "nodes_truenodeids", count);
  const Integers true_leaves = column(node, "nodes_trueleafs", count);
  const Integers falses = column(node, "nodes_falsenodeids", count);
  const Integers false_leaves = column(node, "nodes_falseleafs", count);
  const std::vector<double> members = reals_of(node, {"membership_values"});
  auto member = members.begin();

  Trees trees;
  for (size_t i = 0; i < count; ++i) {
    const auto test = numbered(convert<int64_t>(tests[i]), Trees::Test::member, "nodes_modes");
    trees.branches.push_back({test,
                              features[i],
                              splits[i],
                              nans[i] != 0,
                              {true_leaves[i] != 0, trues[i]},
                              {false_leaves[i] != 0, falses[i]}});
    if (test != Trees::Test::member) continue;
    const auto end = std::find_if(member, members.end(), [](double x) { return std::isnan(x); });
    trees.branches.back().members.assign(member, end);
    member = end == members.end() ? end : end + 1;
  }
  const Integers targets = node.list_attr<int64_t>("leaf_targetids");
  const auto weights = real_column(node, "leaf_weights", targets.size());
  for (size_t i = 0; i < targets.size(); ++i) trees.leaves.push_back({{targets[i], weights[i]}});
  for (const int64_t root : node.attr<Integers>("tree_roots")) trees.roots.push_back({false, root});
  trees.target_count = node.count_attr("n_targets");
  trees.aggregate = numbered(node.int_attr("aggregate_function", 1), Trees::Aggregate::maximum,
                             "aggregate_function");
  return trees;
}

/// The older form, which names each node by its tree and a number. `votes` starts the names of the
/// attributes that give the leaves' weights.
Trees read_named(const Node& node, const std::string& votes) {
  constexpr std::array<std::string_view, 6> kTests{"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                                   "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  const auto tests = node.attr<std::vector<std::string>>("nodes_modes");
  const size_t count = tests.size();
  const Integers tree_ids = column(node, "nodes_treeids", count);
  const Integers ids = column(node, "nodes_nodeids", count);
  const Integers features = column(node, "nodes_featureids", count);
  const Integers nans = nan_column(node, count);
  const Integers trues = column(node, "nodes_truenodeids", count);
  const Integers falses = column(node, "nodes_falsenodeids", count);
  const auto thresholds = real_column(node, "nodes_values", count);

  Trees trees;
  std::map<int64_t, std::map<int64_t, Trees::Child>> links;
  for (size_t i = 0; i < count; ++i) {
    const bool is_leaf = tests[i] == "LEAF";
    const Trees::Child link{is_leaf,
                            is_leaf ? std::ssize(trees.leaves) : std::ssize(trees.branches)};
    if (!links.contains(tree_ids[i])) trees.roots.push_back(link);
    if (!links[tree_ids[i]].emplace(ids[i], link).second) {
      fail(ErrorKind::invalid_model, "tree {} has node {} twice", tree_ids[i], ids[i]);
    }
    if (is_leaf) {
      trees.leaves.emplace_back();
      continue;
    }
    const auto test = numbered(std::ranges::find(kTests, tests[i]) - kTests.begin(),
                               Trees::Test::unequal, "nodes_modes");
    trees.branches.push_back({test, features[i], thresholds[i], nans[i] != 0});
  }
  const auto link_to = [&](int64_t tree, int64_t id) {
    const auto found = links[tree].find(id);
    if (found == links[tree].end())
      fail(ErrorKind::invalid_model, "tree {} has no node {}", tree, id);
    return found->second;
  };
  auto branch = trees.branches.begin();
  for (size_t i = 0; i < count; ++i) {
    if (tests[i] == "LEAF") continue;
    branch->if_true = link_to(tree_ids[i], trues[i]);
    (branch++)->if_false = link_to(tree_ids[i], falses[i]);
  }
  const Integers targets = node.list_attr<int64_t>(votes + "_ids");
  const Integers vote_trees = column(node, votes + "_treeids", targets.size());
  const Integers vote_nodes = column(node, votes + "_nodeids", targets.size());
  const auto weights = real_column(node, votes + "_weights", targets.size());
  for (size_t i = 0; i < targets.size(); ++i) {
    const Trees::Child leaf = link_to(vote_trees[i], vote_nodes[i]);
    if (leaf.is_leaf) trees.leaves[leaf.index].push_back({targets[i], weights[i]});
  }
  trees.base_values = reals_of(node, {"base_values", "base_values_as_tensor"});
  return trees;
}

/// Integers are compared as float64, which holds them where float32 would not.
Value features_of(const Node& node) { return as_reals(feature_rows(node)); }

template <class Read>
Value regressed(const Node& node, Read read) {
  const Value x = features_of(node);
  const auto forest = node.prepared([&] { return make_forest(read(), x.dtype()); });
  return post_transformed(node, node.run(*forest, {x}).front());
}

Value lower_ensemble(const Node& node) {
  return cast(regressed(node, [&] { return read_positional(node); }), node.input(0).dtype());
}

Value lower_regressor(const Node& node) {
  const auto read = [&] {
    Trees trees = read_named(node, "target");
    trees.target_count = node.count_attr("n_targets", 1);
    if (!trees.base_values.empty())
      with_length(trees.base_values, trees.target_count, "base_values");
    const auto kind = node.choice_attr("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"});
    if (kind == "AVERAGE") trees.aggregate = Trees::Aggregate::average;
    if (kind == "MIN") trees.aggregate = Trees::Aggregate::minimum;
    if (kind == "MAX") trees.aggregate = Trees::Aggregate::maximum;
    return trees;
  };
  return cast(regressed(node, read), DType::f32);
}

struct Classifier {
  Opaque forest;
  /// There is one score, the probability of the second of two classes.
  bool gives_probability = false;
};

// Converters give two classes one score, whichever class they file it under. It is a margin,
// unless no weight is negative and nothing transforms it.
Classifier read_classifier(const Node& node, int64_t classes, DType dtype) {
  Trees trees = read_named(node, "class");
  const Integers voted = node.list_attr<int64_t>("class_ids");
  const bool has_one_score =
      classes == 2 && std::ranges::adjacent_find(voted, std::not_equal_to<>()) == voted.end();
  trees.target_count = has_one_score ? 1 : classes;
  if (!has_one_score) {
    if (std::ssize(trees.base_values) > classes)
      with_length(trees.base_values, classes, "base_values");
    return {make_forest(trees, dtype)};
  }
  if (trees.base_values.size() > 1)
    trees.base_values = {trees.base_values[voted.empty() || voted[0] == 0 ? 0 : 1]};
  bool gives_probability = node.find_attr<std::string>("post_transform").value_or("NONE") == "NONE";
  for (std::vector<Trees::Vote>& votes : trees.leaves) {
    for (Trees::Vote& vote : votes) {
      vote.target = 0;
      gives_probability = gives_probability && vote.weight >= 0;
    }
  }
  return {make_forest(trees, dtype), gives_probability};
}

Values lower_classifier(const Node& node) {
  const Value x = features_of(node);
  const Tensor labels = required_list(node, {"classlabels_strings", "classlabels_int64s"});
  const auto classifier =
      node.prepared([&] { return read_classifier(node, labels.element_count(), x.dtype()); });
  const Value scores = node.run(classifier->forest, {x}).front();
  return classified(node, labels,
                    classifier->gives_probability ? ir::concat({1 - scores, scores}, 1) : scores);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"ai.onnx.ml.TreeEnsemble", lower_ensemble, 1,
     "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs "
     "nodes_falsenodeids nodes_featureids nodes_hitrates nodes_missing_value_tracks_true "
     "nodes_modes nodes_splits nodes_trueleafs nodes_truenodeids post_transform tree_roots"},
    {"ai.onnx.ml.TreeEnsembleClassifier", lower_classifier, 1,
     "base_values base_values_as_tensor class_ids class_nodeids class_treeids class_weights "
     "class_weights_as_tensor classlabels_int64s classlabels_strings nodes_falsenodeids "
     "nodes_featureids nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true "
     "nodes_modes nodes_nodeids nodes_treeids nodes_truenodeids nodes_values "
     "nodes_values_as_tensor post_transform"},
    {"ai.onnx.ml.TreeEnsembleRegressor", lower_regressor, 1,
     "aggregate_function base_values base_values_as_tensor n_targets nodes_falsenodeids "
     "nodes_featureids nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true "
     "nodes_modes nodes_nodeids nodes_treeids nodes_truenodeids nodes_values "
     "nodes_values_as_tensor post_transform target_ids target_nodeids target_treeids "
     "target_weights target_weights_as_tensor"},
});

}  // namespace

std::span<const Operator> ml_tree_operators() { return kOperators; }

}  // namespace headrace::ops
