// Random graphs through the passes and a back end, against the reference on the graph as built.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "cpu/backend.h"
#include "support/layers.h"
#include "support/runner.h"

namespace headrace::test {
namespace {

using ir::MapOp;
using ir::Value;

/// Grows a graph whose values stay near 1, and whose operations are well conditioned. Sizes are
/// small constants, `symbol + 1`, or a third symbol that may be 0.
class Grower {
 public:
  Grower(Graph& graph, uint64_t seed) : graph_(graph), random_(seed) {}

  Values grow() {
    Shape shape(1 + below(4));
    for (Dim& size : shape) size = any_size();
    values_ = {graph_.input(DType::f32, shape)};
    for (int count = 3 + below(14); count > 0; --count) {
      const Value x = below(4) == 0 ? any_value() : values_.back();
      const Value y = below(5) < 2 ? viewed(x) : below(2) == 0 ? mapped(x) : computed(x);
      if (y.rank() >= 1 && y.rank() <= 5 && y.element_count().sample() <= 4000)
        values_.push_back(y);
    }
    return below(2) == 0 ? Values{values_.back()} : Values{values_.back(), any_value()};
  }

 private:
  int below(size_t limit) { return static_cast<int>(random_() % limit); }
  Dim any_size() {
    if (below(8) == 0) return graph_.size(2);
    return below(2) == 0 ? graph_.size(below(2)) + 1 : Dim(1 + below(3) * below(9));
  }
  Value any_value() { return values_[below(values_.size())]; }

  Value leaf(const Shape& shape, double deviation = 1) {
    const Fill fill = Fill::normal(deviation);
    if (is_constant(shape) && below(3) > 0) return graph_.weight(DType::f32, samples(shape), fill);
    return graph_.input(DType::f32, shape, fill);
  }

  /// A value that broadcasts to `shape`.
  Value partner(Shape shape) {
    for (int attempt = 0; attempt < 3; ++attempt) {
      if (const Value other = any_value(); same(other.shape(), shape)) return other;
    }
    for (Dim& size : shape) size = below(3) == 0 ? 1 : size;
    shape.erase(shape.begin(), shape.begin() + below(shape.size()));
    return below(4) == 0 ? leaf(shape) * leaf({}) : leaf(shape);
  }

  Value viewed(const Value& x) {
    const int axis = below(x.rank());
    const Dim& size = x.dim(axis);
    Shape shape = x.shape();
    switch (below(7)) {
      case 0: return merge_axes(x, axis, std::min(x.rank(), axis + 2));
      case 1: return slice(x, axis, size - 1, size, -1);
      case 2:
        if (size.is_constant()) return slice(x, axis, 0, ceil_div(size, 2), 2);
        return slice(x, axis, 0, min(size, 1));
      case 3:
        shape.insert(shape.begin() + axis, any_size());
        return broadcast_to(unsqueeze(x, axis), shape);
      case 4:
        shape[axis] = exact_div(size, 3).value_or(size);
        shape.insert(shape.begin() + axis + below(2), same(shape[axis], size) ? 1 : 3);
        return reshape(x, shape);
      default: return move_axis(x, axis, below(x.rank()));
    }
  }

  Value mapped(const Value& x) {
    switch (below(9)) {
      case 0: return relu(x);
      case 1: return map(MapOp::minimum, {x, ir::scalar(below(3) - 0.5, DType::f32)});
      case 2: return spelled_out_gelu(x);
      case 3: return map(MapOp::tanh, {partner(x.shape())}) * x;
      case 4: return select(graph_.input(DType::boolean, {x.dim(-1)}), x, partner(x.shape()));
      case 5: return cast(cast(x, DType::f64) * 0.75, DType::f32);
      case 6: {
        constexpr std::array kTypes{DType::f16, DType::bf16, DType::i8, DType::i64, DType::boolean};
        return x + cast(cast(leaf(x.shape()), kTypes.at(below(kTypes.size()))), DType::f32);
      }
      default: return x + partner(x.shape());
    }
  }

  Value computed(const Value& x) {
    const int axis = below(x.rank());
    Shape shape = x.shape();
    shape[axis] = any_size();
    const bool fixed_width = x.dim(-1).is_constant();
    const int choice = below(10);
    // An empty tensor has no mean, maximum, element to pick or window.
    const bool needs_elements = choice != 2 && choice != 3 && choice < 7;
    if (needs_elements && !provably_at_most(1, x.element_count())) {
      if (choice == 6) return matmul(x, leaf({x.dim(-1), any_size()}, 0.25));
      return map(MapOp::tanh, {reduce(ir::ReduceOp::sum, x, {axis})});
    }
    switch (choice) {
      case 0: return mean(x, {axis, below(x.rank())});
      case 1: return reduce(ir::ReduceOp::maximum, x, {axis});
      case 2: return normalize(static_cast<ir::NormKind>(below(4)), x, axis, 0.5);
      case 3: return ir::concat({leaf(shape), x, partner_like(x)}, axis);
      case 4:
        return take(x,
                    graph_.input(DType::i64, {shape[axis]}, Fill::index(-x.dim(axis), x.dim(axis))),
                    axis);
      case 5: return take(x, ir::iota(x.dim(axis)) * ir::integer_scalar(-1), axis);
      case 6:
        return x.rank() == 4 && fixed_width ? windowed(x)
                                            : matmul(x, leaf({x.dim(-1), any_size()}, 0.25));
      case 7: return x.rank() == 4 && fixed_width ? attention(x, partner_like(x), x, {}) : x;
      default: return fixed_width ? linear(graph_, x, 2 + 7 * below(4)) : x;
    }
  }

  Value partner_like(const Value& x) { return broadcast_to(partner(x.shape()), x.shape()); }

  Value windowed(const Value& x) {
    const int64_t reach = below(2), channels = x.dim(-1).sample();
    const Sliding sliding{.size = 1 + 2 * reach, .stride = 1 + below(2), .pad = reach};
    if (below(4) == 0)
      return pool(ir::ReduceOp::maximum, x, sliding.window(x), sliding.positions(x));
    return below(2) == 0 ? convolution(graph_, x, 17, sliding)
                         : convolution(graph_, x, channels, sliding, channels);
  }

  Graph& graph_;
  std::mt19937_64 random_;
  Values values_;
};

class RandomGraphs : public testing::TestWithParam<std::tuple<BackendKind, int>> {};

// A GPU compiles kernels for each graph, so it gets fewer.
TEST_P(RandomGraphs, MatchTheReference) {
  const auto [kind, part] = GetParam();
  if (const std::string why = missing_device(kind); !why.empty()) GTEST_SKIP() << why;
  const int count = kind == BackendKind::cpu ? 100 : 10;
  int empty_calls = 0;
  for (int seed = part * count; seed < (part + 1) * count; ++seed) {
    SCOPED_TRACE(seed);
    Graph graph({2, 4, 6});
    const Values outputs = Grower(graph, seed).grow();
    // Every other graph on the CPU is compiled as for a GPU, so that those passes always run.
    const bool as_for_gpu = kind == BackendKind::cpu && seed % 2 == 1;
    Runner runner = as_for_gpu ? Runner(BackendKind::cuda_strict, graph, outputs,
                                        cpu::make_backend(make_thread_pool(1)))
                               : Runner(kind, graph, outputs, 1);
    for (const Sizes& sizes : {Sizes{2, 4, 6}, Sizes{0, 0, 1}, Sizes{6, 1, 0}, Sizes{2, 4, 6}}) {
      if (!graph.admits(sizes)) continue;
      empty_calls += static_cast<int>(sizes[2] == 0);
      ASSERT_EQ(runner.check(sizes, Rounding::chained), "");
    }
  }
  EXPECT_GT(empty_calls, count / 2);
}

std::string name_of_part(const testing::TestParamInfo<RandomGraphs::ParamType>& test) {
  return to_string(std::get<0>(test.param)) + "_" + std::to_string(std::get<1>(test.param));
}

auto parts_on(BackendKind first, BackendKind second) {
  return testing::Combine(testing::Values(first, second), testing::Range(0, 8));
}

INSTANTIATE_TEST_SUITE_P(Backend, RandomGraphs,
                         parts_on(BackendKind::cpu, BackendKind::cuda_strict), name_of_part);
// On a device in software they take minutes, so `make test` has a sample.
INSTANTIATE_TEST_SUITE_P(VulkanSample, RandomGraphs,
                         testing::Values(std::tuple(BackendKind::vulkan, 0)), name_of_part);
INSTANTIATE_TEST_SUITE_P(DISABLED_Vulkan, RandomGraphs,
                         parts_on(BackendKind::vulkan, BackendKind::vulkan_plain), name_of_part);

}  // namespace
}  // namespace headrace::test
