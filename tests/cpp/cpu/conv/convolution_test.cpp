#include <gmock/gmock.h>

#include <random>

#include "support/layers.h"
#include "support/runner.h"

namespace headrace::test {
namespace {

// Every way that a window can meet an edge, in each of the kernels that a convolution may get.
TEST(CpuWindows, MatchTheReferenceAtEveryEdge) {
  std::mt19937 random(1);
  const auto between = [&](int64_t lowest, int64_t highest) {
    return std::uniform_int_distribution(lowest, highest)(random);
  };
  for (int round = 0; round < 400; ++round) {
    SCOPED_TRACE(round);
    const bool winograd = round % 4 == 0, depthwise = round % 4 == 1;
    const Sliding sliding =
        winograd ? Sliding{.pad = between(0, 3)}
                 : Sliding{between(1, 4), between(1, 3), between(0, 5), between(1, 2)};
    const int64_t groups = winograd ? 1 : between(1, depthwise ? 40 : 2);
    const auto per_group = [&] { return depthwise ? 1 : between(winograd ? 16 : 1, 40); };
    const int64_t least =
        std::max<int64_t>((sliding.size - 1) * sliding.dilation + 1 - 2 * sliding.pad, 0);
    const Sizes sizes{between(1, 2), least + between(0, 6),
                      least + between(0, round % 20 == 0 ? 150 : 14)};
    Graph graph(sizes);
    const ir::Value x = graph.input(
        DType::f32, {graph.size(0), graph.size(1), graph.size(2), groups * per_group()});
    const ir::Value y = convolution(graph, x, groups * per_group(), sliding, groups);
    Runner runner(BackendKind::cpu, graph,
                  {-(y + graph.input(DType::f32, y.shape())),
                   pool(ir::ReduceOp::maximum, x, sliding.window(x), sliding.positions(x))});
    ASSERT_EQ(runner.check(sizes, Rounding::summed), "");
  }
}

std::string check_int8_conv(const Sizes& image, int64_t channels, int64_t filters, int64_t pad,
                            const Fill& pixels, const Fill& weights) {
  Graph graph(image);
  const ir::Value x =
      graph.input(DType::u8, {graph.size(0), graph.size(1), graph.size(2), channels}, pixels);
  const ir::Value w = graph.weight(DType::i8, {filters, 3, 3, channels}, weights);
  const Sliding sliding{.pad = pad};
  Runner runner(BackendKind::cpu, graph,
                {int8_conv(x, w, sliding.window(x), 1, sliding.positions(x))});
  return runner.check(image, Rounding::none);
}

TEST(CpuInt8Winograd, IsExactAtEveryEdge) {
  std::mt19937 random(1);
  const auto between = [&](int64_t lowest, int64_t highest) {
    return std::uniform_int_distribution(lowest, highest)(random);
  };
  for (int round = 0; round < 60; ++round) {
    const Sizes image{between(1, 2), between(3, 9), between(3, round % 20 == 0 ? 150 : 14)};
    ASSERT_EQ(check_int8_conv(image, between(16, 70), between(16, round % 10 == 1 ? 280 : 40),
                              between(0, 3), Fill::index(0, 256), Fill::index(-128, 128)),
              "")
        << round;
  }
}

// On either side of the most that tiles of 4, and then tiles of 2, can hold.
TEST(CpuInt8Winograd, IsExactForTheLargestResults) {
  for (const int64_t channels : {114, 115, 116, 1827, 1828, 1842, 1843}) {
    for (const int weight : {-128, 127}) {
      EXPECT_EQ(check_int8_conv({1, 9, 9}, channels, 16, 1, Fill::index(255, 256),
                                Fill::index(weight, weight + 1)),
                "")
          << channels << " channels of " << weight;
    }
  }
}

}  // namespace
}  // namespace headrace::test
