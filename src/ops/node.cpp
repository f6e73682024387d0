#include "ops/node.h"

#include <bit>

#include "base/dtype.h"

namespace headrace::ops {

const Value& Node::input(size_t index) const {
  if (index >= inputs_.size() || !inputs_[index]) {
    fail(ErrorKind::invalid_model, "the required input {} is missing", index);
  }
  return inputs_[index];
}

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
  return int_attr(name, fallback ? 1 : 0) != 0;
}

std::string Node::string_attr(std::string_view name, std::string_view fallback) const {
  return find_attr<std::string>(name).value_or(std::string(fallback));
}

int Node::axis_attr(std::string_view name, int rank, int64_t fallback) const {
  return resolve_axis(int_attr(name, fallback), rank);
}

std::vector<Dim> Node::sizes(const Value& value) const {
  if (is_float(value.dtype())) {
    fail(ErrorKind::invalid_model, "an input that must hold integers is {}", value.dtype());
  }
  return reader_.read(value);
}

Dim Node::size(const Value& value) const {
  if (value.element_count() != 1) {
    fail(ErrorKind::invalid_argument, "an input that must be one number has shape {}",
         value.shape());
  }
  return sizes(value).front();
}

std::vector<int64_t> Node::integers(const Value& value) const {
  std::vector<int64_t> result;
  for (const Dim& dim : sizes(value)) result.push_back(dim.specialize());
  return result;
}

std::vector<double> Node::reals(const Value& value) const {
  std::vector<double> result;
  for (const Dim& dim : reader_.read(value)) {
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

}  // namespace headrace::ops
