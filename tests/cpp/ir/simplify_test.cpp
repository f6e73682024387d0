#include "ir/simplify.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "base/elements.h"
#include "ir/reference.h"
#include "support/graph.h"

namespace headrace::ir {
namespace {

using test::Graph;

TEST(Simplify, ViewsCancel) {
  Graph graph({2, 3});
  const Dim a = graph.size(0), b = graph.size(1);
  const Value x = graph.input(DType::f32, {a, b, 8}), y = graph.input(DType::f32, {a, 1, 8});
  EXPECT_TRUE(reshape(reshape(x, {a * b, 2, 4}), x.shape()) == x);
  EXPECT_TRUE(permute(permute(x, {1, 2, 0}), {2, 0, 1}) == x);
  EXPECT_TRUE(slice(concat({x, y}, 1), 1, b, 1) == y);
}

TEST(Simplify, BroadcastsMoveOutward) {
  Graph graph({2, 3});
  const Dim a = graph.size(0), b = graph.size(1);
  const Value bias = graph.input(DType::f32, {8}), spread = broadcast_to(bias, {a, b, 8});
  EXPECT_TRUE(reshape(spread, {a * b, 8}) == broadcast_to(bias, {a * b, 8}));
  EXPECT_TRUE(same(unbroadcast(-spread).shape(), {1, 1, 8}));
  EXPECT_TRUE(reshape(spread, {a, b * 8}).is<Reshape>());
}

TEST(Simplify, OnlyExactIdentitiesAreDropped) {
  Graph graph({4});
  const Value x = graph.input(DType::f32, {graph.size(0)}), whole = cast(x, DType::i32);
  EXPECT_TRUE(x * 1 == x);
  EXPECT_TRUE(whole + 0 == whole);
  EXPECT_TRUE(cast(cast(x, DType::f64), DType::f32) == x);
  EXPECT_FALSE(x + 0 == x);  // It would keep a negative zero.
  EXPECT_FALSE(cast(cast(x, DType::f16), DType::f32) == x);
  EXPECT_FALSE(cast(whole, DType::f32) == x);
}

TEST(Simplify, ArithmeticOnSizesStaysSymbolic) {
  Graph graph({2, 3});
  const Dim a = graph.size(0), b = graph.size(1);
  const Value sizes = concat({size_vector({a, b}) * 2, size_vector({5})}, 0);
  const Value count = reduce(ReduceOp::product, take(sizes, size_vector({-1, 0, 1}), 0), {0});
  EXPECT_TRUE(count == size_vector({20 * a * b}));
  EXPECT_TRUE(graph.admits({0, 9}));
}

/// Builds random chains of views and maps twice: simplified, and exactly as written.
class RandomChain {
 public:
  RandomChain(uint64_t seed, const Value& start) : engine_(seed), simple_(start), plain_(start) {}

  void extend() {
    Shape shape = plain_.shape();
    const int axis = below(plain_.rank());
    switch (below(8)) {
      case 0: return permute_axes();
      case 1: return merge(axis);
      case 2: return split(axis);
      case 3:
        if (shape[axis].is(1)) shape[axis] = below(2) == 0 ? Dim(2) : shape[below(plain_.rank())];
        return add(Broadcast{}, 1, shape);
      case 4: return cut(axis);
      case 5: shape[axis] = shape[axis] * 2; return add(Concat{axis}, 2, shape);
      case 6: shape[axis] = 1; return add(Reduce{ReduceOp::sum, axis}, 1, shape);
      default: return add(Map{MapOp::add}, 2, shape);
    }
  }

  const Value& simple() const { return simple_; }
  const Value& plain() const { return plain_; }

 private:
  int below(int limit) { return std::uniform_int_distribution(0, limit - 1)(engine_); }

  void add(const Primitive& primitive, size_t operands, const Shape& shape) {
    simple_ = apply(primitive, std::vector(operands, simple_), DType::i64, shape);
    plain_ = Value(primitive, std::vector(operands, plain_), DType::i64, shape);
  }

  void permute_axes() {
    Axes order = identity_order(plain_.rank());
    std::ranges::shuffle(order, engine_);
    Shape shape;
    for (const int axis : order) shape.push_back(plain_.dim(axis));
    add(Permute{order}, 1, shape);
  }

  void merge(int axis) {
    if (axis == 0) return;
    Shape shape = plain_.shape();
    shape[axis - 1] = shape[axis - 1] * shape[axis];
    shape.erase(shape.begin() + axis);
    add(Reshape{}, 1, shape);
  }

  void split(int axis) {
    Shape shape = plain_.shape();
    const auto half = below(2) == 0 ? exact_div(shape[axis], 2) : std::nullopt;
    shape[axis] = half.value_or(shape[axis]);
    shape.insert(shape.begin() + axis + below(2), half ? 2 : 1);
    add(Reshape{}, 1, shape);
  }

  void cut(int axis) {
    Shape shape = plain_.shape();
    const Dim size = shape[axis];
    if (below(3) == 0) return add(Slice{axis, size - 1, -1}, 1, shape);
    shape[axis] = floor_div(size, 2);
    add(below(2) == 0 ? Slice{axis, size - shape[axis], 1} : Slice{axis, 0, 2}, 1, shape);
  }

  std::mt19937_64 engine_;
  Value simple_;
  Value plain_;
};

TEST(Simplify, RandomChainsKeepTheirElementsAtEverySize) {
  constexpr int kTrials = 3000;
  int changed = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    Graph graph({trial % 3, 1});
    const Dim a = graph.size(0), b = graph.size(1);
    const Value data = graph.input(DType::i64, {a, 1, 4, b, 1});
    const Value sizes = reshape(size_vector({a, b, 7, a * b}), {2, 1, 2});
    RandomChain chain(trial, trial % 4 == 0 ? sizes : data);
    for (int step = 0; step < 8; ++step) chain.extend();
    changed += chain.simple() == chain.plain() ? 0 : 1;
    for (const test::Sizes& call : {test::Sizes{1, 1}, {3, 2}, {2, 0}}) {
      ASSERT_TRUE(graph.admits(call)) << trial;
      const std::vector<Tensor> results = evaluate(std::vector{chain.simple(), chain.plain()},
                                                   graph.draw_inputs(call, trial), call);
      ASSERT_EQ(results[0].shape(), results[1].shape()) << trial;
      ASSERT_EQ(to_integers(results[0]), to_integers(results[1])) << trial;
    }
  }
  EXPECT_GT(changed, kTrials / 2);
}

}  // namespace
}  // namespace headrace::ir
