// The linear models and support vector machines of ai.onnx.ml.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/elements.h"
#include "ops/families.h"
#include "ops/ml/ml.h"

namespace headrace::ops {
namespace {

Tensor class_labels(const Node& node) {
  return required_list(node, {"classlabels_strings", "classlabels_ints"});
}

Value row_attr(const Node& node, std::string_view name) { return matrix_attr(node, name, 1); }

/// The features, which must be as many as the columns of `weights`.
Value features_for(const Node& node, const Value& weights) {
  const Value x = cast(feature_rows(node), DType::f32);
  if (x.dim(1) != weights.dim(1)) {
    fail(ErrorKind::invalid_argument, "the input has {} features, but the model takes {}", x.dim(1),
         weights.dim(1));
  }
  return x;
}

Value linear_scores(const Node& node, int64_t count) {
  const Value weights = matrix_attr(node, "coefficients", count);
  const Value scores = matmul(features_for(node, weights), transposed(weights));
  return find_list(node, {"intercepts"}) ? scores + row_attr(node, "intercepts") : scores;
}

Value lower_linear_regressor(const Node& node) {
  return post_transformed(node, linear_scores(node, node.count_attr("targets", 1)));
}

Values lower_linear_classifier(const Node& node) {
  const Tensor labels = class_labels(node);
  const Tensor per_class = find_list(node, {"intercepts"}).value_or(labels);
  return classified(node, labels, linear_scores(node, per_class.element_count()));
}

/// The kernel of each row of the input with each of `vectors`.
Value kernel_matrix(const Node& node, const Value& vectors) {
  const Value x = features_for(node, vectors);
  const auto kind = node.choice_attr("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  std::vector<double> parameters = reals_of(node, {"kernel_params"});
  parameters.resize(3);
  const double gamma = parameters[0];
  const double offset = parameters[1];
  const double degree = parameters[2];
  if (kind == "RBF") {
    // As |x|^2 + |v|^2 - 2xv this would be a matmul, but would cancel where it matters most.
    return exp(squared_distances(x, vectors) * -gamma);
  }
  Value products = matmul(x, transposed(vectors));
  if (kind == "LINEAR") return products;
  const Value scaled = products * gamma + offset;
  return kind == "POLY" ? map(MapOp::power, {scaled, like(x, degree)}) : map(MapOp::tanh, {scaled});
}

Value lower_svm_regressor(const Node& node) {
  const Value coefficients = row_attr(node, "coefficients");
  const int64_t count = node.int_attr("n_supports", 0);
  const Value sums =
      count > 0
          ? sum(kernel_matrix(node, matrix_attr(node, "support_vectors", count)) * coefficients,
                {1})
          : matmul(features_for(node, coefficients), transposed(coefficients));
  const Value scores = sums + row_attr(node, "rho");
  if (!node.flag_attr("one_class")) return post_transformed(node, scores);
  return select(scores > 0, like(scores, 1), like(scores, -1));
}

/// Calls `visit(pair, i, j)` for each pair of classes with `i < j`, in the order of their scores.
template <class Visit>
void for_each_pair(int64_t classes, Visit visit) {
  for (int64_t i = 0, pair = 0; i < classes; ++i) {
    for (int64_t j = i + 1; j < classes; ++j) visit(pair++, i, j);
  }
}

/// Each pair of classes has a score, to which only the vectors of those two contribute.
Value pair_scores(const Node& node, const Integers& counts) {
  const int64_t classes = std::ssize(counts);
  const int64_t pairs = classes * (classes - 1) / 2;
  const std::vector<double> coefficients = reals_of(node, {"coefficients"});
  Integers starts{0};
  for (const int64_t count : counts) {
    if (count < 0 || count > std::ssize(coefficients)) break;
    starts.push_back(starts.back() + count);
  }
  const int64_t vectors = starts.back();
  if (starts.size() <= counts.size() || std::ssize(coefficients) != (classes - 1) * vectors) {
    fail(ErrorKind::invalid_model, "{} coefficients do not fit classes of {} vectors",
         coefficients.size(), counts);
  }
  std::vector<double> weights(vectors * pairs);
  for_each_pair(classes, [&](int64_t pair, int64_t i, int64_t j) {
    for (const auto& [own, row] : {std::pair{i, j - 1}, {j, i}}) {
      for (int64_t v = starts[own]; v < starts[own + 1]; ++v) {
        weights[v * pairs + pair] = coefficients[row * vectors + v];
      }
    }
  });
  const Value kernels = kernel_matrix(node, matrix_attr(node, "support_vectors", vectors));
  return matmul(kernels, ir::constant(from_reals(DType::f32, {vectors, pairs}, weights))) +
         row_attr(node, "rho");
}

/// How many of its pairs each class wins. A positive score is a win for the first of the two.
Value votes(const Value& scores, int64_t classes) {
  const int64_t pairs = classes * (classes - 1) / 2;
  std::vector<double> swing(pairs * classes);
  for_each_pair(classes, [&](int64_t pair, int64_t i, int64_t j) {
    swing[pair * classes + i] = 1;
    swing[pair * classes + j] = -1;
  });
  return matmul(cast(scores > 0, DType::f32),
                ir::constant(from_reals(DType::f32, {pairs, classes}, swing))) +
         cast(ir::iota(classes), DType::f32);
}

// The second method of Wu, Lin and Weng (2004): minimise p'Qp over distributions, one coordinate at
// a time. It stops where libsvm does, since models are checked against that.
void couple(std::span<const float> first_wins, std::span<float> result) {
  constexpr int kMostSweeps = 100;
  const int64_t n = std::ssize(result);
  const double tolerance = 0.005 / static_cast<double>(n);
  std::vector<double> q(n * n), p(n, 1 / static_cast<double>(n)), gradient(n);
  for_each_pair(n, [&](int64_t pair, int64_t i, int64_t j) {
    const double wins = std::clamp<double>(first_wins[pair], 1e-7, 1 - 1e-7);
    const double loses = 1 - wins;
    q[i * n + i] += loses * loses;
    q[j * n + j] += wins * wins;
    q[i * n + j] = q[j * n + i] = -wins * loses;
  });
  const auto objective = [&] {
    for (int64_t i = 0; i < n; ++i)
      gradient[i] = std::inner_product(p.begin(), p.end(), &q[i * n], 0.0);
    return std::inner_product(p.begin(), p.end(), gradient.begin(), 0.0);
  };
  for (int sweep = 0; sweep < kMostSweeps; ++sweep) {
    const double level = objective();
    if (std::ranges::all_of(gradient, [&](double g) { return std::abs(g - level) < tolerance; }))
      break;
    for (int64_t i = 0; i < n; ++i) {
      const double current = objective();
      const double step = (current - gradient[i]) / q[i * n + i];
      p[i] += step;
      for (double& share : p) share /= 1 + step;
    }
  }
  std::ranges::transform(p, result.begin(), [](double share) { return static_cast<float>(share); });
}

Value probabilities(const Node& node, const Value& scores, int64_t classes) {
  const Value margins = scores * row_attr(node, "prob_a") + row_attr(node, "prob_b");
  const auto step = [classes](std::span<const Tensor> inputs, StepContext& context) {
    const int64_t rows = inputs[0].shape()[0], pairs = inputs[0].shape()[1];
    const Tensor result(DType::f32, {rows, classes});
    context.parallel_for(rows, [&](int64_t row) {
      couple(inputs[0].elements<float>().subspan(row * pairs, pairs),
             result.elements<float>().subspan(row * classes, classes));
    });
    return Tensors{result};
  };
  return node.run({step}, {broadcast_to(map(MapOp::sigmoid, {-margins}), scores.shape())}).front();
}

Values lower_svm_classifier(const Node& node) {
  const Tensor labels = class_labels(node);
  const int64_t classes = labels.element_count();
  const Integers counts = node.list_attr<int64_t>("vectors_per_class");
  if (counts.empty()) {
    const Value weights = matrix_attr(node, "coefficients", classes);
    return classified(
        node, labels,
        matmul(features_for(node, weights), transposed(weights)) + row_attr(node, "rho"));
  }
  if (std::ssize(counts) != classes) {
    fail(ErrorKind::invalid_model, "there are {} labels, but vectors for {} classes", classes,
         counts.size());
  }
  Value scores = pair_scores(node, counts);
  const Value winners = labels_at(node, labels, best_of(votes(scores, classes)));
  if (find_list(node, {"prob_a"})) {
    scores = probabilities(node, scores, classes);
  } else if (classes == 2) {
    scores = ir::concat({-scores, scores}, 1);
  }
  return {winners, post_transformed(node, scores)};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"ai.onnx.ml.LinearClassifier", lower_linear_classifier, 1,
     "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform"},
    {"ai.onnx.ml.LinearRegressor", lower_linear_regressor, 1,
     "coefficients intercepts post_transform targets"},
    {"ai.onnx.ml.SVMClassifier", lower_svm_classifier, 1,
     "classlabels_ints classlabels_strings coefficients kernel_params kernel_type post_transform "
     "prob_a prob_b rho support_vectors vectors_per_class"},
    {"ai.onnx.ml.SVMRegressor", lower_svm_regressor, 1,
     "coefficients kernel_params kernel_type n_supports one_class post_transform rho "
     "support_vectors"},
});

}  // namespace

std::span<const Operator> ml_model_operators() { return kOperators; }

}  // namespace headrace::ops
