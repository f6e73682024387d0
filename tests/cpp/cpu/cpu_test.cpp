#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <random>

#include "cpu/backend.h"
#include "cpu/formula/map_functions.h"
#include "ir/scalar_ops.h"
#include "support/layers.h"
#include "support/runner.h"

namespace headrace::test {
namespace {

using ir::MapOp;

/// The worst error over floats of every magnitude, relative to the result or to `floor`.
double worst_error(MapOp op, double floor) {
  std::vector<float> x{std::numeric_limits<float>::infinity(),
                       -std::numeric_limits<float>::infinity()};
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 16411) {
    x.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  std::vector<float> y(x.size());
  const void* argument = x.data();
  cpu::map_function(op, DType::f32)(&argument, y.data(), std::ssize(x));
  double worst = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    const auto exact = ir::map_scalar<double>(op, x[i], 0);
    if (y[i] == static_cast<float>(exact) || (std::isnan(exact) && std::isnan(y[i]))) continue;
    const double error = std::abs(y[i] - exact) / std::max(std::abs(exact), floor);
    if (std::isnan(error)) return std::numeric_limits<double>::infinity();
    worst = std::max(worst, error);
  }
  return worst;
}

TEST(CpuMath, IsGoodToAFewUnitsForEveryFloat) {
  constexpr double kUnit = 0x1p-23, kSmallestNormal = std::numeric_limits<float>::min();
  for (const MapOp op : {MapOp::exp, MapOp::log, MapOp::tanh, MapOp::erf, MapOp::sigmoid}) {
    // A sigmoid is the reciprocal of a float, so it has no subnormal results.
    const double floor = op == MapOp::sigmoid ? kSmallestNormal / kUnit : kSmallestNormal;
    EXPECT_LT(worst_error(op, floor), 4 * kUnit) << to_string(op);
  }
  for (const MapOp op : {MapOp::gelu, MapOp::gelu_tanh}) {
    EXPECT_LT(worst_error(op, 0.5), 4 * kUnit) << to_string(op);
  }
  for (const MapOp op : {MapOp::floor, MapOp::ceil, MapOp::round}) {
    EXPECT_EQ(worst_error(op, 1), 0) << to_string(op);
  }
}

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

std::string check_byte_conv(const Sizes& image, int64_t channels, int64_t filters, int64_t pad,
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

TEST(CpuByteWinograd, IsExactAtEveryEdge) {
  std::mt19937 random(1);
  const auto between = [&](int64_t lowest, int64_t highest) {
    return std::uniform_int_distribution(lowest, highest)(random);
  };
  for (int round = 0; round < 60; ++round) {
    const Sizes image{between(1, 2), between(3, 9), between(3, round % 20 == 0 ? 150 : 14)};
    ASSERT_EQ(check_byte_conv(image, between(16, 70), between(16, round % 10 == 1 ? 280 : 40),
                              between(0, 3), Fill::index(0, 256), Fill::index(-128, 128)),
              "")
        << round;
  }
}

// On either side of the most that tiles of 4, and then tiles of 2, can hold.
TEST(CpuByteWinograd, IsExactForTheLargestResults) {
  for (const int64_t channels : {114, 115, 116, 1827, 1828, 1842, 1843}) {
    for (const int weight : {-128, 127}) {
      EXPECT_EQ(check_byte_conv({1, 9, 9}, channels, 16, 1, Fill::index(255, 256),
                                Fill::index(weight, weight + 1)),
                "")
          << channels << " channels of " << weight;
    }
  }
}

TEST(CpuThreads, DoNotChangeTheResult) {
  const Sizes sizes{2, 50};
  const auto run = [&](int threads) {
    Graph graph(sizes);
    const ir::Value x = graph.input(DType::f32, {graph.size(0), graph.size(1), 96});
    const ir::Value mask = graph.input(DType::f32, {graph.size(0), graph.size(1)});
    const ir::Value y =
        reshape(encoder_layer(graph, x, mask, 3), {graph.size(0), graph.size(1), 3, 32});
    Runner runner(BackendKind::cpu, graph, {convolution(graph, y, 80, {.pad = 1})}, threads);
    return runner.run(sizes, graph.draw_inputs(sizes, 1)).front();
  };
  for (const int threads : {2, 7, 32}) EXPECT_EQ(mismatches(run(threads), run(1), {}), "");
}

// The instruction set is chosen once in a process, so each needs a process of its own.
int run_tests_with(const std::string& instruction_set, const std::string& filter) {
  const std::string command =
      "env -u GTEST_TOTAL_SHARDS -u GTEST_SHARD_INDEX -u GTEST_OUTPUT HEADRACE_CPU_ISA=" +
      instruction_set + " '" + std::filesystem::read_symlink("/proc/self/exe").string() +
      "' --gtest_brief=1 --gtest_filter='" + filter + "'";
  return std::system(command.c_str());  // NOLINT(cert-env33-c,concurrency-mt-unsafe)
}

TEST(CpuInstructionSets, EachNarrowerOnePassesTheSuite) {
#if defined(__x86_64__)
  const std::vector<std::string> names{"scalar", "ssse3", "avx2", "avx2_vnni", "avx512"};
#else
  const std::vector<std::string> names{"scalar", "neon"};
#endif
  for (const std::string& name : names) {
    if (name == cpu::instruction_set()) break;
    // These differ from a set that is tested whole only in how they multiply bytes.
    const bool is_variant = name == "avx2_vnni" || name == "avx512" || name == "neon";
    const char* filter = is_variant ? "Backend/*/cpu*byte*:CpuByte*"
                                    : "Backend/*/cpu*:CpuByte*:CpuMath.*:CpuWeights.*";
    EXPECT_EQ(run_tests_with(name, filter), 0) << name;
  }
}

TEST(CpuInstructionSets, AnUnknownOneIsNamed) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // Starts a new process.
  const auto choose = [] {
    setenv("HEADRACE_CPU_ISA", "mmx", 1);  // NOLINT(concurrency-mt-unsafe)
    try {
      cpu::make_backend(std::make_shared<ThreadPool>(1));
    } catch (const Error& error) {
      std::fputs(error.what(), stderr);
      std::_Exit(1);
    }
  };
  EXPECT_EXIT(choose(), testing::ExitedWithCode(1),
              "HEADRACE_CPU_ISA is 'mmx', but must be one of .*scalar");
}

}  // namespace
}  // namespace headrace::test
