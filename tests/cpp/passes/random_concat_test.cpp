// Random nests of Concats and views, for the slices that steps write and the checker's proofs.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "cuda/target.h"
#include "support/layers.h"
#include "support/runner.h"

namespace headrace::test {
namespace {

using ir::Value;

class NestBuilder {
 public:
  NestBuilder(Graph& graph, unsigned seed) : graph_(graph), random_(seed) {}

  Values build() {
    Values outputs{joined({graph_.size(0), 8, 16}, 3)};
    // Further readers make some parts unfit for a slice, and read others there.
    for (int i = below(3); i > 0; --i) {
      const Value& read = made_[below(static_cast<int>(made_.size()))];
      outputs.push_back(below(2) == 0 ? -read : scan(ir::ReduceOp::maximum, read, 2));
    }
    return outputs;
  }

 private:
  int below(int limit) { return static_cast<int>(random_() % limit); }

  Value any(const Shape& shape, int depth) {
    const auto has_shape = [&](const Value& x) { return same(x.shape(), shape); };
    const auto earlier = std::ranges::find_if(made_, has_shape);
    if (earlier != made_.end() && below(4) == 0) return *earlier;
    return made_.emplace_back(fresh(shape, depth));
  }

  Value fresh(const Shape& shape, int depth) {
    if (depth == 0) return -graph_.input(DType::f32, shape);
    switch (below(8)) {
      case 0: return graph_.input(DType::f32, shape);
      case 1: return any(shape, depth - 1) * any(shape, depth - 1);
      case 2: return permute(any({shape[1], shape[0], shape[2]}, depth - 1), {1, 0, 2});
      case 3: return permute(any({shape[0], shape[2], shape[1]}, depth - 1), {0, 2, 1});
      case 4: return reshape(any({shape[0], shape[2], shape[1]}, depth - 1), shape);
      case 5: return slice(any({shape[0], shape[1] + 2, shape[2]}, depth - 1), 1, 1, shape[1]);
      default: return joined(shape, depth);
    }
  }

  Value joined(const Shape& shape, int depth) {
    const int axis = below(3);
    if (!shape[axis].is_constant() || shape[axis].sample() < 2) return any(shape, depth - 1);
    Values parts;
    for (int left = static_cast<int>(shape[axis].sample()); left > 0;) {
      Shape part = shape;
      const int size = std::min(left, below(2) == 0 ? 4 : 1 + below(8));
      part[axis] = size;
      parts.push_back(any(part, depth - 1));
      left -= size;
    }
    if (parts.size() > 2) made_.push_back(ir::concat({parts[0], parts[1]}, axis));
    return concat(parts, axis);
  }

  Graph& graph_;
  std::mt19937 random_;
  Values made_;
};

TEST(RandomConcats, MatchTheReferenceForEachTarget) {
  const auto pool = make_thread_pool(1);
  int slices_written = 0;
  for (unsigned seed = 0; seed < 300; ++seed) {
    Graph graph({3});
    const Values outputs = NestBuilder(graph, seed).build();
    Runner runner(BackendKind::cpu, graph, outputs, cpu::make_backend(pool),
                  seed % 2 == 0 ? cpu::kTarget : cuda::kTarget);
    for (const int64_t size : {3, 1, 0})
      ASSERT_EQ(runner.check({size}, Rounding::none), "") << "seed " << seed;
    for (const ir::Step& step : runner.program().steps) {
      const bool is_slice = !step.core.is<ir::Concat>() && !is_dense(step.outputs.front().layout);
      slices_written += is_slice ? 1 : 0;
    }
  }
  EXPECT_GT(slices_written, 100);
}

}  // namespace
}  // namespace headrace::test
