#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fail.h"
#include "ir/build.h"
#include "onnx/model.h"

namespace headrace::ops {

using ir::Value;
using Values = std::vector<Value>;
using Integers = std::vector<int64_t>;

/// The limit of counts, strides and the like in attributes, so that their products cannot overflow.
inline constexpr int64_t kLargestAttribute = (int64_t{1} << 31) - 1;

/// Gives lowering the elements of a value, ending the segment if they are not known yet.
class ValueReader {
 public:
  /// Integers as they are; floats as the bits of a double.
  virtual std::vector<Dim> read(const Value& value) = 0;

 protected:
  ~ValueReader() = default;
};

/// An ONNX node as its lowering sees it. Errors need not name the node: the caller adds that.
class Node {
 public:
  Node(const onnx::Node& node, Values inputs, ValueReader& reader)
      : node_(node), inputs_(std::move(inputs)), reader_(reader) {}

  int64_t opset() const { return node_.opset; }

  /// A required input.
  const Value& input(size_t index) const;
  /// No value if it was left out.
  Value optional_input(size_t index) const {
    return index < inputs_.size() ? inputs_[index] : Value();
  }
  /// One or more inputs, all required.
  const Values& inputs() const;
  /// A number that no other node or weight of the model has.
  int ordinal() const { return node_.outputs.front().id; }
  size_t output_count() const { return node_.outputs.size(); }
  bool wants_output(size_t index) const;

  bool has_attr(std::string_view name) const { return node_.attributes.contains(name); }

  /// An attribute, if present. `T` is one of the types of `onnx::Attribute`.
  template <class T>
  std::optional<T> find_attr(std::string_view name) const {
    const auto found = node_.attributes.find(name);
    if (found == node_.attributes.end()) return std::nullopt;
    if (const T* value = std::get_if<T>(&found->second)) return *value;
    fail(ErrorKind::invalid_model, "attribute '{}' has the wrong type", name);
  }

  /// A required attribute.
  template <class T>
  T attr(std::string_view name) const {
    if (auto value = find_attr<T>(name)) return *std::move(value);
    fail(ErrorKind::invalid_model, "the required attribute '{}' is missing", name);
  }

  int64_t int_attr(std::string_view name, int64_t fallback) const;
  double float_attr(std::string_view name, double fallback) const;
  bool flag_attr(std::string_view name, bool fallback = false) const;
  /// A string that must be one of `choices`. The first is the default.
  std::string_view choice_attr(std::string_view name,
                               std::initializer_list<std::string_view> choices) const;
  /// A count of at least 1. Without a fallback, it is required.
  int64_t count_attr(std::string_view name, std::optional<int64_t> fallback = std::nullopt) const;
  /// Without a fallback, it is required.
  DType type_attr(std::string_view name, std::optional<DType> fallback = std::nullopt) const;
  int axis_attr(std::string_view name, int rank, int64_t fallback) const;

  /// The integers of an attribute as a vector; no value if it is absent.
  Value vector_attr(std::string_view name) const;
  /// Integers that older opsets give as the attribute `name`, and newer ones as an input.
  Value attr_or_input(std::string_view name, size_t index) const;

  // Each of these reads a value's elements. Where they depend on the inputs, what is built so far
  // runs first. Prefer `sizes`: the others compile a Program for each distinct answer.

  /// Integers as Dims, which stay symbolic.
  std::vector<Dim> sizes(const Value& value) const;
  /// The one integer in `value`.
  Dim size(const Value& value) const;
  Integers integers(const Value& value) const;
  /// Distinct axes of a tensor of `rank`, counted from the front.
  ir::Axes axes(const Value& value, int rank) const;
  std::vector<double> reals(const Value& value) const;

 private:
  const onnx::Node& node_;
  Values inputs_;
  ValueReader& reader_;
};

/// `axis` counted from the front. Throws unless it is within `rank`.
int resolve_axis(int64_t axis, int rank);

}  // namespace headrace::ops
