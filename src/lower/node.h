#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fail.h"
#include "ir/build.h"
#include "lower/opaque.h"
#include "onnx/model.h"

namespace headrace::lower {

using ir::Value;
using Values = std::vector<Value>;
using Integers = std::vector<int64_t>;

/// The limit of counts, strides and the like in attributes, so that their products cannot overflow.
inline constexpr int64_t kLargestAttribute = (int64_t{1} << 31) - 1;

/// A graph that an opaque step runs.
struct Subgraph {
  const onnx::Graph* graph;
  /// For its first inputs: a value that every run shares, or no value where the step gives one.
  Values fixed = {};
  bool counts = false;  ///< The first input is a loop's counter.
};

/// Tells lowering what only running can, ending the segment if it is not known yet.
class Oracle {
 public:
  using Maker = std::function<std::shared_ptr<const void>()>;

  /// Integers as they are; floats as the bits of a double.
  virtual std::vector<Dim> read(const Value& value) = 0;
  virtual Values run(Opaque step, Values operands, const Subgraph* body) = 0;
  /// What `make` gave the first time that this model was asked for `key`.
  virtual std::shared_ptr<const void> prepared(Key key, const Maker& make) = 0;

 protected:
  ~Oracle() = default;
};

/// An ONNX node as its lowering sees it. Errors need not name the node: the caller adds that.
class Node {
 public:
  Node(const onnx::Node& node, Values inputs, Oracle& oracle)
      : node_(node), inputs_(std::move(inputs)), oracle_(oracle) {}

  const onnx::Node& source() const { return node_; }
  int64_t opset() const { return node_.opset; }
  Node with_inputs(Values inputs) const { return {node_, std::move(inputs), oracle_}; }
  /// `other`, which this node stands for and which must outlive the result.
  Node standing_for(const onnx::Node& other, Values inputs) const {
    return {other, std::move(inputs), oracle_};
  }

  // These three refuse a type that primitives do not compute on.

  /// A required input.
  const Value& input(size_t index) const;
  /// No value if it was left out.
  Value optional_input(size_t index) const { return has_input(index) ? input(index) : Value(); }
  /// One or more inputs, all required.
  const Values& inputs() const;

  /// As `input`, but a small float is widened to float32, and a small integer to 8 bits.
  Value numbers(size_t index) const;

  bool has_input(size_t index) const { return index < inputs_.size() && inputs_[index]; }
  /// A required input of any type, which may be composite (lower/composite.h).
  const Value& any_input(size_t index) const;
  /// A required input, which must be of `dtype`.
  const Value& input(size_t index, DType dtype) const;
  /// All of them, with no value for one that was left out.
  const Values& any_inputs() const { return inputs_; }
  std::vector<DType> input_types() const;

  /// A number that no other node or weight of the model has.
  int ordinal() const;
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
  /// As `type_attr`, which allows only the types that primitives compute on.
  DType any_type_attr(std::string_view name, std::optional<DType> fallback = std::nullopt) const;
  const onnx::Graph& graph_attr(std::string_view name) const;
  /// A list, which is empty if it is absent.
  template <class T>
  std::vector<T> list_attr(std::string_view name) const {
    return find_attr<std::vector<T>>(name).value_or(std::vector<T>());
  }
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
  /// The same where their order means nothing, so that one may be named twice. They come sorted.
  ir::Axes axis_set(const Value& value, int rank) const;
  std::vector<double> reals(const Value& value) const;

  /// The results of an opaque step. What is built so far runs first, and the formula then starts
  /// over. The step outlives this Node.
  Values run(Opaque step, Values operands, const Subgraph* body = nullptr) const {
    return oracle_.run(std::move(step), std::move(operands), body);
  }

  /// What `make` returns, made once for this node and its input types, and shared by all Programs.
  /// A formula may ask for one such thing, which must depend on no shape.
  template <class Make>
  auto prepared(Make make) const {
    using Made = const decltype(make());
    const Key key = key_of(reinterpret_cast<uintptr_t>(&node_), input_types());
    return std::static_pointer_cast<Made>(
        oracle_.prepared(key, [&] { return std::make_shared<Made>(make()); }));
  }

 private:
  const onnx::Node& node_;
  Values inputs_;
  Oracle& oracle_;
};

/// `axis` counted from the front. Throws unless it is within `rank`.
int resolve_axis(int64_t axis, int rank);

}  // namespace headrace::lower
