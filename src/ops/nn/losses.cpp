// Losses.
#include <array>

#include "ops/families.h"

namespace headrace::ops {
namespace {

/// `log_probabilities` is `[batch, classes, ...]`.
Value negative_log_likelihood(const Node& node, const Value& log_probabilities) {
  const Value labels = cast(node.input(1), DType::i64);
  const Value class_weights = node.optional_input(2);
  Shape expected = log_probabilities.shape();
  expected.erase(expected.begin() + resolve_axis(1, log_probabilities.rank()));
  if (labels.shape() != expected) {
    fail(ErrorKind::invalid_argument, "labels of shape {} do not fit scores of shape {}",
         labels.shape(), log_probabilities.shape());
  }
  const auto ignored = node.find_attr<int64_t>("ignore_index");
  const Value counts = ignored ? ~equal(labels, ir::integer_scalar(*ignored))
                               : filled(labels.shape(), 1, DType::boolean);
  const Value classes = select(counts, labels, like(labels, 0));
  const Value picked = widened(squeeze(take_along(log_probabilities, unsqueeze(classes, 1), 1), 1));
  const Value zero = like(picked, 0);
  const Value weights = select(
      counts, class_weights ? widened(take(class_weights, classes, 0)) : like(picked, 1), zero);
  Value loss = select(counts, -picked * weights, zero);

  const auto reduction = node.choice_attr("reduction", {"mean", "sum", "none"});
  if (reduction != "none") loss = as_scalar(sum(flattened(loss), {0}));
  if (reduction == "mean") loss = loss / as_scalar(sum(flattened(weights), {0}));
  return cast(loss, log_probabilities.dtype());
}

Value lower_likelihood_loss(const Node& node) {
  return negative_log_likelihood(node, node.input(0));
}

Values lower_cross_entropy_loss(const Node& node) {
  require_rank(node.input(0), "the scores", 2);
  const Value log_probabilities = normalize(NormKind::log_softmax, node.input(0), 1);
  return {negative_log_likelihood(node, log_probabilities), log_probabilities};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"NegativeLogLikelihoodLoss", lower_likelihood_loss, 3, "ignore_index reduction"},
    {"SoftmaxCrossEntropyLoss", lower_cross_entropy_loss, 3, "ignore_index reduction"},
});

}  // namespace

std::span<const Operator> loss_operators() { return kOperators; }

}  // namespace headrace::ops
