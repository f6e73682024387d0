// What the operators of ai.onnx.ml share.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>

#include "ops/vocabulary.h"

namespace headrace::ops {

using Names = std::initializer_list<std::string_view>;

/// The first of these attributes that is given and not empty, as a vector. Each may be a list of
/// any type, one number or string, or a tensor.
std::optional<Tensor> find_list(const Node& node, Names names);
Tensor required_list(const Node& node, Names names);
/// The numbers of `find_list`; none if there is no list.
std::vector<double> reals_of(const Node& node, Names names);

/// Input 0 as rows of features. A vector is one row.
Value feature_rows(const Node& node);

/// The constant matrix whose elements are the attribute `name`.
Value matrix_attr(const Node& node, std::string_view name, int64_t rows);

/// Rows of `scores` after the node's `post_transform`.
Value post_transformed(const Node& node, const Value& scores);

/// The position of the first largest element of each row.
Value best_of(const Value& scores);
/// The elements of `labels` at `positions`.
Value labels_at(const Node& node, const Tensor& labels, const Value& positions);
/// A classifier's labels and scores. Two classes may share one column, the second class's margin.
Values classified(const Node& node, const Tensor& labels, Value scores);

}  // namespace headrace::ops
