#include "ops/ml/ml.h"

#include <array>
#include <cmath>
#include <numbers>

#include "base/elements.h"
#include "base/overloaded.h"
#include "lower/composite.h"
#include "lower/formulas.h"
#include "lower/moves.h"

namespace headrace::ops {
namespace {

Tensor as_vector(const onnx::Attribute& attribute, std::string_view name) {
  const Overloaded convert{
      [](const Tensor& tensor) { return tensor.reshaped({tensor.element_count()}); },
      [](int64_t value) { return from_integers(DType::i64, {1}, {&value, 1}); },
      [](float value) { return from_reals(DType::f32, {1}, std::array{double{value}}); },
      [](const std::string& value) { return from_strings({1}, {value}); },
      [](const Integers& values) {
        return from_integers(DType::i64, {std::ssize(values)}, values);
      },
      [](const std::vector<float>& values) {
        return from_reals(DType::f32, {std::ssize(values)},
                          std::vector<double>(values.begin(), values.end()));
      },
      [](const std::vector<std::string>& values) {
        return from_strings({std::ssize(values)}, values);
      },
      [&](const auto&) -> Tensor {
        fail(ErrorKind::invalid_model, "attribute '{}' has the wrong type", name);
      },
  };
  return std::visit(convert, attribute);
}

// Winitzki's approximation of the inverse of erf, which is what ONNX Runtime and the reference use.
Value probit(const Value& p) {
  constexpr double kA = 0.147;
  const Value x = p * 2 - 1;
  const Value logarithm = log((1 - x) * (x + 1));
  const Value v = logarithm / 2 + 2 / (std::numbers::pi * kA);
  return map(MapOp::sign, {x}) * sqrt(sqrt(v * v - logarithm / kA) - v) * std::numbers::sqrt2;
}

Value softmax_of_nonzero(const Value& scores) {
  const Value peak = reduce(ReduceOp::maximum, scores, {1});
  const Value weights = select(abs(scores) > 1e-7, exp(scores - peak), scores * exp(-peak));
  return weights / sum(weights, {1});
}

std::string_view post_transform_of(const Node& node) {
  constexpr std::array<std::string_view, 5> kByNumber{"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO",
                                                      "PROBIT"};
  if (node.source().op_type != "TreeEnsemble") {
    return node.choice_attr("post_transform",
                            {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
  }
  const int64_t number = node.int_attr("post_transform", 0);
  if (number < 0 || number >= std::ssize(kByNumber)) {
    fail(ErrorKind::invalid_model, "'post_transform' is {}, but must be from 0 to 4", number);
  }
  return kByNumber[number];
}

}  // namespace

std::optional<Tensor> find_list(const Node& node, Names names) {
  for (const std::string_view name : names) {
    const auto found = node.source().attributes.find(name);
    if (found == node.source().attributes.end()) continue;
    if (Tensor list = as_vector(found->second, name); list.element_count() > 0) return list;
  }
  return std::nullopt;
}

Tensor required_list(const Node& node, Names names) {
  if (auto list = find_list(node, names)) return *std::move(list);
  fail(ErrorKind::invalid_model, "the required attribute '{}' is missing or empty",
       join(names, "' or '"));
}

std::vector<double> reals_of(const Node& node, Names names) {
  const auto list = find_list(node, names);
  return list ? to_reals(*list) : std::vector<double>();
}

Value feature_rows(const Node& node) {
  const Value& x = node.input(0);
  require_rank(x, "the input", 1);
  return x.rank() == 1 ? unsqueeze(x, 0) : as_matrix(x, 1);
}

Value matrix_attr(const Node& node, std::string_view name, int64_t rows) {
  const Tensor elements = converted(required_list(node, {name}), DType::f32);
  if (rows < 1 || elements.element_count() % rows != 0) {
    fail(ErrorKind::invalid_model, "attribute '{}' has {} elements, which do not make {} rows",
         name, elements.element_count(), rows);
  }
  return ir::constant(elements.reshaped({rows, elements.element_count() / rows}));
}

Value post_transformed(const Node& node, const Value& scores) {
  const std::string_view transform = post_transform_of(node);
  if (transform == "LOGISTIC") return map(MapOp::sigmoid, {scores});
  if (transform == "PROBIT") return probit(scores);
  if (transform == "NONE" || scores.dim(1) == 1) return scores;
  return transform == "SOFTMAX" ? normalize(NormKind::softmax, scores, 1)
                                : softmax_of_nonzero(scores);
}

// A chain of selects is one fused step, which for a few columns is far quicker than a sort.
Value best_of(const Value& scores) {
  constexpr int64_t kMostChained = 16;
  const int64_t count = scores.dim(1).specialize();
  if (count < 2 || count > kMostChained)
    return squeeze(argsort(scores, 1, 1, /*descending=*/true), 1);
  const auto column = [&](int64_t index) { return squeeze(slice(scores, 1, index, 1), 1); };
  Value peak = column(0);
  Value best = ir::integer_scalar(0);
  for (int64_t i = 1; i < count; ++i) {
    best = select(peak < column(i), ir::integer_scalar(i), best);
    peak = maximum(peak, column(i));
  }
  return best;
}

Value labels_at(const Node& node, const Tensor& labels, const Value& positions) {
  const Value known =
      labels.dtype() == DType::string ? any_weight(labels, node.ordinal()) : ir::constant(labels);
  return take_elements(node, known, positions);
}

Values classified(const Node& node, const Tensor& labels, Value scores) {
  if (labels.element_count() == 2 && scores.dim(1) == 1) scores = ir::concat({-scores, scores}, 1);
  if (scores.dim(1) != labels.element_count()) {
    fail(ErrorKind::invalid_model, "there are {} labels, but scores for {} classes",
         labels.element_count(), scores.dim(1));
  }
  return {labels_at(node, labels, best_of(scores)),
          cast(post_transformed(node, scores), DType::f32)};
}

}  // namespace headrace::ops
