#include "lower/node.h"

#include <algorithm>
#include <bit>
#include <set>

#include "base/limits.h"
#include "lower/small_types.h"

namespace headrace::lower {
namespace {

// Each element becomes a Dim, and perhaps a symbol. None needs more than two for each axis, or one
// for each output.
std::vector<Dim> read_settings(const Node& node, Oracle& oracle, const Value& value) {
  const int64_t most = std::max<int64_t>(2 * limits::kMostAxes, std::ssize(node.source().outputs));
  if (value.element_count().sample() > most) {
    fail(ErrorKind::invalid_argument,
         "an input that gives sizes, axes or scales has shape {}, of more than {} elements",
         value.shape(), most);
  }
  return oracle.read(value);
}

}  // namespace

const Value& Node::any_input(size_t index) const {
  if (!has_input(index)) fail(ErrorKind::invalid_model, "the required input {} is missing", index);
  return inputs_[index];
}

const Value& Node::input(size_t index) const {
  const Value& value = any_input(index);
  if (!is_computable(value.dtype())) {
    fail(ErrorKind::unsupported, "input {} has the type {}, which is not supported here", index,
         value.dtype());
  }
  return value;
}

const Value& Node::input(size_t index, DType dtype) const {
  const Value& value = any_input(index);
  if (value.dtype() != dtype) {
    fail(ErrorKind::invalid_model, "input {} has the type {}, but must have {}", index,
         value.dtype(), dtype);
  }
  return value;
}

Value Node::numbers(size_t index) const {
  return is_small(any_input(index).dtype()) ? decoded(any_input(index)) : input(index);
}

std::vector<DType> Node::input_types() const {
  std::vector<DType> types;
  for (const Value& value : inputs_) types.push_back(value ? value.dtype() : DType::none);
  return types;
}

int Node::ordinal() const { return std::ranges::max(node_.outputs, {}, &onnx::Name::id).id; }

const Values& Node::inputs() const {
  input(0);
  for (size_t i = 1; i < inputs_.size(); ++i) input(i);
  return inputs_;
}

bool Node::wants_output(size_t index) const {
  return index < output_count() && node_.outputs[index].id != onnx::Name::kAbsent;
}

int64_t Node::int_attr(std::string_view name, int64_t fallback) const {
  return find_attr<int64_t>(name).value_or(fallback);
}

double Node::float_attr(std::string_view name, double fallback) const {
  const auto value = find_attr<float>(name);
  return value ? *value : fallback;
}

bool Node::flag_attr(std::string_view name, bool fallback) const {
  const int64_t value = int_attr(name, fallback ? 1 : 0);
  if (value != 0 && value != 1) {
    fail(ErrorKind::invalid_model, "attribute '{}' is {}, but must be 0 or 1", name, value);
  }
  return value == 1;
}

std::string_view Node::choice_attr(std::string_view name,
                                   std::initializer_list<std::string_view> choices) const {
  const auto value = find_attr<std::string>(name);
  const auto* found = value ? std::ranges::find(choices, *value) : choices.begin();
  if (found == choices.end()) {
    fail(ErrorKind::unsupported, "{} '{}' is not supported; it may be {}", name, value.value_or(""),
         join(choices));
  }
  return *found;
}

int64_t Node::count_attr(std::string_view name, std::optional<int64_t> fallback) const {
  const int64_t count = fallback ? int_attr(name, *fallback) : attr<int64_t>(name);
  if (count < 1 || count > kLargestAttribute) {
    fail(ErrorKind::invalid_model, "attribute '{}' is {}, but must be from 1 to {}", name, count,
         kLargestAttribute);
  }
  return count;
}

DType Node::any_type_attr(std::string_view name, std::optional<DType> fallback) const {
  if (fallback && int_attr(name, 0) == 0) return *fallback;
  const auto code = attr<int64_t>(name);
  if (const auto dtype = dtype_from_onnx(code)) return *dtype;
  fail(ErrorKind::unsupported, "attribute '{}' is the unknown element type {}", name, code);
}

DType Node::type_attr(std::string_view name, std::optional<DType> fallback) const {
  const DType dtype = any_type_attr(name, fallback);
  if (is_computable(dtype)) return dtype;
  fail(ErrorKind::unsupported, "attribute '{}' is the type {}, which is not supported here", name,
       dtype);
}

const onnx::Graph& Node::graph_attr(std::string_view name) const {
  return *attr<std::shared_ptr<onnx::Graph>>(name);
}

Value Node::vector_attr(std::string_view name) const {
  const auto values = find_attr<Integers>(name);
  return values ? ir::size_vector(to_dims(*values)) : Value();
}

Value Node::attr_or_input(std::string_view name, size_t index) const {
  return has_attr(name) ? vector_attr(name) : optional_input(index);
}

int Node::axis_attr(std::string_view name, int rank, int64_t fallback) const {
  return resolve_axis(int_attr(name, fallback), rank);
}

std::vector<Dim> Node::sizes(const Value& value) const {
  if (is_float(value.dtype())) {
    fail(ErrorKind::invalid_model, "an input that must hold integers is {}", value.dtype());
  }
  return read_settings(*this, oracle_, value);
}

Dim Node::size(const Value& value) const {
  if (value.element_count() != 1) {
    fail(ErrorKind::invalid_argument, "an input that must be one number has shape {}",
         value.shape());
  }
  return sizes(value).front();
}

Integers Node::integers(const Value& value) const {
  Integers result;
  for (const Dim& dim : sizes(value)) result.push_back(dim.specialize());
  return result;
}

ir::Axes Node::axes(const Value& value, int rank) const {
  const Integers given = integers(value);
  ir::Axes result;
  for (const int64_t axis : given) {
    result.push_back(resolve_axis(axis, rank));
    if (std::ranges::count(result, result.back()) > 1) {
      fail(ErrorKind::invalid_argument, "the axes {} name axis {} twice", given, result.back());
    }
  }
  return result;
}

ir::Axes Node::axis_set(const Value& value, int rank) const {
  std::set<int> distinct;
  for (const int64_t axis : integers(value)) distinct.insert(resolve_axis(axis, rank));
  return {distinct.begin(), distinct.end()};
}

std::vector<double> Node::reals(const Value& value) const {
  std::vector<double> result;
  for (const Dim& dim : read_settings(*this, oracle_, value)) {
    const int64_t number = dim.specialize();
    result.push_back(is_float(value.dtype()) ? std::bit_cast<double>(number)
                                             : static_cast<double>(number));
  }
  return result;
}

int resolve_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    fail(ErrorKind::invalid_argument, "axis {} is out of range for a tensor of rank {}", axis,
         rank);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

}  // namespace headrace::lower
