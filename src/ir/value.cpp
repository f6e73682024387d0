#include "ir/value.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/fail.h"
#include "base/limits.h"
#include "ir/walk.h"

namespace headrace::ir {
namespace {

// A view may be far larger than any memory, but its positions must fit in 64 bits.
void require_possible(const Shape& shape) {
  if (std::cmp_greater(shape.size(), limits::kMostAxes)) {
    fail(ErrorKind::unsupported, "a tensor would have {} axes, and the limit is {}", shape.size(),
         limits::kMostAxes);
  }
  int64_t count = 1;
  for (const Dim& size : shape) {
    if (size.sample() < 0 ||
        __builtin_mul_overflow(count, std::max<int64_t>(size.sample(), 1), &count))
      fail(ErrorKind::invalid_argument, "a tensor would have the impossible shape {}", shape);
  }
}

}  // namespace

struct Value::Node {
  // What every pass reads comes first, and shares a cache line or two.
  Key key;
  std::vector<Value> inputs;
  int depth = 0;
  int views = 0;  ///< In a row, ending with this.
  DType dtype = DType::f32;
  bool constant = false;
  Shape shape;
  Primitive primitive;
  std::string origin;

  Node() = default;
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  // Without recursion, which a long chain of nodes would overflow the stack with.
  ~Node() {
    std::vector<Value> orphans = std::move(inputs);
    while (!orphans.empty()) {
      const std::shared_ptr<Node> last = std::move(orphans.back().node_);
      orphans.pop_back();
      if (last.use_count() == 1)
        orphans.insert(orphans.end(), last->inputs.begin(), last->inputs.end());
    }
  }
};

Value::Value(Primitive primitive, std::vector<Value> inputs, DType dtype, Shape shape)
    : node_(std::make_shared<Node>()) {
  require_possible(shape);
  node_->key = key_of(key_of_primitive(primitive), inputs, dtype, shape);
  node_->constant = !std::holds_alternative<Input>(primitive) && headrace::is_constant(shape) &&
                    has_constant_attributes(primitive) &&
                    std::ranges::all_of(inputs, &Value::is_constant);
  for (const Value& input : inputs) node_->depth = std::max(node_->depth, input.depth() + 1);
  node_->primitive = std::move(primitive);
  node_->inputs = std::move(inputs);
  node_->dtype = dtype;
  node_->shape = std::move(shape);
  if (is_view()) node_->views = input(0).node_->views + 1;
  if (node_->views > limits::kLongestViewChain) {
    fail(ErrorKind::unsupported, "more than {} reshapes, transposes and slices follow each other",
         limits::kLongestViewChain);
  }
}

const Primitive& Value::primitive() const { return node_->primitive; }
const std::vector<Value>& Value::inputs() const { return node_->inputs; }
DType Value::dtype() const { return node_->dtype; }
const Shape& Value::shape() const { return node_->shape; }
bool Value::is_constant() const { return node_->constant; }
int Value::depth() const { return node_->depth; }
Key Value::key() const { return node_ ? node_->key : Key{}; }
const std::string& Value::origin() const { return node_->origin; }

const Dim& Value::dim(int axis) const {
  if (axis < -rank() || axis >= rank()) {
    fail(ErrorKind::invalid_argument, "a tensor of shape {} has no axis {}", shape(), axis);
  }
  return shape()[axis < 0 ? axis + rank() : axis];
}

void Value::attribute_to(const std::string& origin) const {
  if (origin.empty()) return;
  std::vector<Node*> pending{node_.get()};
  while (!pending.empty()) {
    Node& node = *pending.back();
    pending.pop_back();
    // Constants are shared between threads, and are never steps.
    if (node.constant || !node.origin.empty()) continue;
    node.origin = origin;
    for (const Value& input : node.inputs) pending.push_back(input.node_.get());
  }
}

std::vector<Value> topological_order(std::span<const Value> outputs) {
  std::vector<Value> order;
  walk(outputs, [&](const Value& value) { order.push_back(value); });
  return order;
}

}  // namespace headrace::ir
