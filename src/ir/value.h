#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/primitive.h"

namespace headrace::ir {

/// The result of a primitive on other values: an immutable node of the graph.
///
/// A value is identified by a digest of its whole expression, so equal expressions are one value
/// and common subexpressions need no pass. Make values with the functions of ir/build.h.
class Value {
 public:
  /// No value, as for an optional input that was left out.
  Value() = default;
  Value(Primitive primitive, std::vector<Value> inputs, DType dtype, Shape shape);

  explicit operator bool() const { return node_ != nullptr; }

  const Primitive& primitive() const;
  const std::vector<Value>& inputs() const;
  const Value& input(size_t index) const { return inputs()[index]; }
  DType dtype() const;
  const Shape& shape() const;
  int rank() const { return static_cast<int>(shape().size()); }
  /// A negative axis counts from the end.
  const Dim& dim(int axis) const;
  Dim element_count() const { return product(shape()); }

  template <class P>
  const P* as() const {
    return std::get_if<P>(&primitive());
  }
  template <class P>
  bool is() const {
    return as<P>() != nullptr;
  }
  bool is(MapOp op) const { return is<Map>() && as<Map>()->op == op; }
  bool is_view() const { return is<Reshape>() || is<Permute>() || is<Slice>() || is<Broadcast>(); }

  /// Depends on no input and no symbol. Large constants stay expressions until a back end asks for
  /// their elements, so merged or transposed weights are never held twice.
  bool is_constant() const;

  /// The length of the longest path from a leaf.
  int depth() const;
  Key key() const;

  /// The ONNX node that this was lowered from, for messages.
  const std::string& origin() const;

  /// Gives `origin` to this value and to every new one beneath it.
  void attribute_to(const std::string& origin) const;

  friend bool operator==(const Value& a, const Value& b) { return a.key() == b.key(); }

 private:
  struct Node;
  std::shared_ptr<Node> node_;
};

/// Every value that `outputs` depend on, once each, with operands before their users.
std::vector<Value> topological_order(std::span<const Value> outputs);

struct ValueHash {
  size_t operator()(const Value& value) const { return value.key().low; }
};

}  // namespace headrace::ir
