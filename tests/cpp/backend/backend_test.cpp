#include <gtest/gtest.h>

#include <tuple>

#include "backend/cases.h"
#include "base/elements.h"
#include "support/runner.h"

namespace headrace::test {
namespace {

const auto kBackends =
    testing::Values(BackendKind::cpu, BackendKind::cuda_tf32, BackendKind::cuda_strict);
const auto kVulkan = testing::Values(BackendKind::vulkan, BackendKind::vulkan_plain);

class EveryCase : public testing::TestWithParam<std::tuple<BackendKind, size_t>> {};

TEST_P(EveryCase, MatchesTheReference) {
  const auto [kind, index] = GetParam();
  if (const std::string why = missing_device(kind); !why.empty()) GTEST_SKIP() << why;
  const Case& tested = all_cases()[index];
  Graph graph(tested.calls.front());
  Runner runner(kind, graph, tested.build(graph));

  // A Plan that comes back is replayed: twice in a row, and again after the others have run.
  std::vector<Sizes> calls = tested.calls;
  calls.insert(calls.begin(), 2, tested.calls.front());
  calls.push_back(tested.calls.front());
  int failures = 0;
  for (size_t i = 0; i < calls.size() && failures < 3; ++i) {
    const std::string report = runner.check(calls[i], tested.rounding);
    if (report.empty()) continue;
    ADD_FAILURE() << report;
    ++failures;
    i = std::max<size_t>(i, 2);
  }
}

std::string name_of_case(const testing::TestParamInfo<EveryCase::ParamType>& test) {
  return to_string(std::get<0>(test.param)) + "_" + all_cases()[std::get<1>(test.param)].name;
}

const auto kEveryIndex = testing::Range(size_t{0}, all_cases().size());

INSTANTIATE_TEST_SUITE_P(Backend, EveryCase, testing::Combine(kBackends, kEveryIndex),
                         name_of_case);
// On a device in software they take minutes, so `make test` has a sample.
INSTANTIATE_TEST_SUITE_P(VulkanSample, EveryCase,
                         testing::Combine(kVulkan, testing::Range(size_t{0}, all_cases().size(),
                                                                  size_t{17})),
                         name_of_case);
INSTANTIATE_TEST_SUITE_P(DISABLED_Vulkan, EveryCase, testing::Combine(kVulkan, kEveryIndex),
                         name_of_case);

class EveryBackend : public testing::TestWithParam<BackendKind> {
 protected:
  void SetUp() override {
    if (const std::string why = missing_device(GetParam()); !why.empty()) GTEST_SKIP() << why;
  }
};

TEST_P(EveryBackend, NamesABadIndexAndThenRunsAgain) {
  Graph graph({3});
  const ir::Value ids = graph.input(DType::i64, {graph.size(0)}, Fill::index(-10, 10));
  const ir::Value rows = take(graph.weight(DType::f32, {10, 40}), ids, 0);
  rows.attribute_to("Gather 'lookup'");
  Runner runner(GetParam(), graph, {rows, take(graph.weight(DType::f32, {12}), ids, 0)});

  for (const int64_t bad : {10, -11, 11, 10}) {
    try {
      runner.run({3}, {from_integers(DType::i64, {3}, Sizes{0, bad, 9})});
      ADD_FAILURE() << "index " << bad << " was accepted";
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::invalid_argument);
      EXPECT_EQ(error.what(), "Gather 'lookup': index " + std::to_string(bad) +
                                  " is out of range for an axis of size 10");
    }
    EXPECT_EQ(runner.check({3}, Rounding::none), "");
  }
}

TEST_P(EveryBackend, RefusesAnyIndexIntoAnEmptyOrFarSmallerAxis) {
  Graph graph({4});
  const ir::Value data = graph.input(DType::f32, {graph.size(0)});
  Runner runner(GetParam(), graph,
                {take(data, graph.input(DType::i64, {2}, Fill::index(0, 4)), 0)});
  const auto run = [&](int64_t size, int64_t index) {
    runner.run({size}, {random_tensor(DType::f32, {size}, 1),
                        from_integers(DType::i64, {2}, Sizes{0, index})});
  };
  EXPECT_THROW(run(0, 0), Error);
  EXPECT_THROW(run(4, int64_t{1} << 32), Error);
  EXPECT_THROW(run(4, INT64_MIN), Error);
  EXPECT_EQ(runner.check({4}, Rounding::none), "");
}

// Squaring before centring would lose this variance altogether in float32.
TEST_P(EveryBackend, LayerNormSurvivesALargeMean) {
  Graph graph({1});
  const ir::Value x = graph.input(DType::f32, {graph.size(0), 4});
  Runner runner(GetParam(), graph, {normalize(ir::NormKind::standard, x, 1)});
  const Tensor input = from_integers(DType::f32, {1, 4}, Sizes{65535, 65537, 65535, 65537});
  EXPECT_EQ(mismatches(runner.run({1}, {input})[0],
                       from_integers(DType::f32, {1, 4}, Sizes{-1, 1, -1, 1}), {Rounding::summed}),
            "");
}

INSTANTIATE_TEST_SUITE_P(Backend, EveryBackend, kBackends,
                         [](const auto& test) { return to_string(test.param); });
INSTANTIATE_TEST_SUITE_P(Vulkan, EveryBackend, kVulkan,
                         [](const auto& test) { return to_string(test.param); });

}  // namespace
}  // namespace headrace::test
