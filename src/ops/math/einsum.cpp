// Einsum, as a chain of matmuls.
#include <algorithm>
#include <array>
#include <string>

#include "ops/families.h"

namespace headrace::ops {
namespace {

/// A character for each axis. Those of an ellipsis count up from `kFirstHidden`, right to left, so
/// that they line up as broadcasting does.
using Labels = std::u16string;
constexpr char16_t kFirstHidden = 128;

struct EinsumTerm {
  Value value;
  Labels labels;
};

bool has(const Labels& labels, char16_t label) { return labels.find(label) != Labels::npos; }

template <class Keep>
Labels labels_where(Labels labels, Keep keep) {
  std::erase_if(labels, [&](char16_t label) { return !keep(label); });
  return labels;
}

Labels parse_term(std::string_view term, int hidden) {
  const size_t ellipsis = term.find("...");
  Labels labels;
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == ellipsis) {
      for (int k = hidden; k-- > 0;) labels += static_cast<char16_t>(kFirstHidden + k);
      i += 2;
    } else if ((term[i] >= 'a' && term[i] <= 'z') || (term[i] >= 'A' && term[i] <= 'Z')) {
      labels += static_cast<char16_t>(term[i]);
    } else {
      fail(ErrorKind::invalid_model, "'{}' is not a term of an equation", term);
    }
  }
  return labels;
}

std::vector<EinsumTerm> parse_operands(std::string_view terms, const Values& inputs) {
  if (std::ranges::count(terms, ',') + 1 != std::ssize(inputs)) {
    fail(ErrorKind::invalid_model, "'{}' does not describe {} inputs", terms, inputs.size());
  }
  std::vector<EinsumTerm> operands;
  for (const Value& input : inputs) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    operands.push_back({input, parse_term(term, input.rank() + 3 - static_cast<int>(term.size()))});
    if (std::ssize(operands.back().labels) != input.rank()) {
      fail(ErrorKind::invalid_argument, "'{}' does not describe shape {}", term, input.shape());
    }
  }
  return operands;
}

/// `used` has the labels of all operands. Without `term`, the result has those used once.
Labels result_labels(const std::optional<std::string>& term, Labels used) {
  std::ranges::sort(used);
  const int hidden = used.empty() ? 0 : used.back() - kFirstHidden + 1;
  if (!term) {
    return parse_term("...", hidden) + labels_where(used, [&](char16_t label) {
             return label < kFirstHidden && std::ranges::count(used, label) == 1;
           });
  }
  Labels labels = parse_term(*term, hidden);
  for (const char16_t label : labels) {
    if (has(used, label) && std::ranges::count(labels, label) == 1) continue;
    fail(ErrorKind::invalid_model, "the result '{}' repeats a label, or has one that no input has",
         *term);
  }
  return labels;
}

Value arranged(const EinsumTerm& x, const Labels& order) {
  Axes axes;
  for (const char16_t label : order) axes.push_back(static_cast<int>(x.labels.find(label)));
  return permute(x.value, axes);
}

// A repeated label takes a diagonal, which is every (n + 1)th element of the two axes merged.
EinsumTerm without_repeats(EinsumTerm x) {
  for (int axis = x.value.rank(); axis-- > 0;) {
    const auto first = static_cast<int>(x.labels.find(x.labels[axis]));
    if (first == axis) continue;
    const Dim size = x.value.dim(axis);
    if (size != x.value.dim(first)) {
      fail(ErrorKind::invalid_argument, "a repeated label names sizes {} and {}",
           x.value.dim(first), size);
    }
    const Value merged = merge_axes(move_axis(x.value, axis, first), first, first + 2);
    x.value = take(merged, ir::iota(size) * ir::size_scalar(size + 1), first);
    x.labels.erase(axis, 1);
  }
  return x;
}

EinsumTerm summed_except(const EinsumTerm& x, const Labels& needed) {
  Axes axes = axis_range(0, x.value.rank());
  std::erase_if(axes, [&](int axis) { return has(needed, x.labels[axis]); });
  return {squeeze_all(sum(x.value, axes), axes),
          labels_where(x.labels, [&](char16_t label) { return has(needed, label); })};
}

EinsumTerm contract(const EinsumTerm& a, const EinsumTerm& b, const Labels& needed) {
  const Labels batch =
      labels_where(a.labels, [&](auto l) { return has(b.labels, l) && has(needed, l); });
  const Labels inner =
      labels_where(a.labels, [&](auto l) { return has(b.labels, l) && !has(needed, l); });
  const Labels rows = labels_where(a.labels, [&](auto l) { return !has(b.labels, l); });
  const Labels columns = labels_where(b.labels, [&](auto l) { return !has(a.labels, l); });
  const auto sizes_of = [](const EinsumTerm& x, const Labels& labels) {
    Shape shape;
    for (const char16_t label : labels) shape.push_back(x.value.shape()[x.labels.find(label)]);
    return shape;
  };
  const Shape summed_shape = ir::broadcast_shapes(sizes_of(a, inner), sizes_of(b, inner));
  const auto first = static_cast<int>(batch.size());
  const auto matrices = [&](const EinsumTerm& x, const Labels& outer) {
    Shape shape = sizes_of(x, batch + outer);
    const auto split = static_cast<int>(shape.size());
    shape.insert(shape.end(), summed_shape.begin(), summed_shape.end());
    const Value full = broadcast_to(arranged(x, batch + outer + inner), shape);
    return merge_axes(merge_axes(full, split, full.rank()), first, split);
  };
  const Value left = matrices(a, rows);
  const Value right = transposed(matrices(b, columns));
  const Value product = inner.empty() ? left * right : matmul(left, right);
  return {
      split_axis(split_axis(product, first + 1, sizes_of(b, columns)), first, sizes_of(a, rows)),
      batch + rows + columns};
}

Value lower_einsum(const Node& node) {
  auto equation = node.attr<std::string>("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::vector<EinsumTerm> operands = parse_operands(equation.substr(0, arrow), node.inputs());
  const auto labels_from = [&](size_t first) {
    Labels labels;
    for (size_t i = first; i < operands.size(); ++i) labels += operands[i].labels;
    return labels;
  };
  const Labels result = result_labels(
      arrow == std::string::npos ? std::nullopt : std::optional(equation.substr(arrow + 2)),
      labels_from(0));

  EinsumTerm total;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Labels needed = result + labels_from(i + 1);
    const EinsumTerm next = summed_except(without_repeats(operands[i]), needed + total.labels);
    total = i == 0 ? next : contract(total, next, needed);
  }
  return arranged(total, result);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Einsum", lower_einsum, kVariadic, "equation"},
});

}  // namespace

std::span<const Operator> einsum_operators() { return kOperators; }

}  // namespace headrace::ops
