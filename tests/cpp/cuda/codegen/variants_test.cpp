// The kernels that a GPU would not choose at the tests' sizes: other tilings, and older GPUs' code.
#include <gtest/gtest.h>

#include <algorithm>
#include <utility>

#include "backend/cases.h"
#include "cuda/backend_options.h"
#include "cuda/driver/gpu.h"
#include "support/runner.h"

namespace headrace::test {
namespace {

class CudaCase : public testing::TestWithParam<size_t> {
 protected:
  void SetUp() override {
    if (const std::string why = missing_device(BackendKind::cuda_tf32); !why.empty())
      GTEST_SKIP() << why;
  }

  static void check_with(const cuda::BackendOptions& options) {
    const Case& tested = all_cases()[GetParam()];
    Graph graph(tested.calls.front());
    Runner runner(BackendKind::cuda_tf32, graph, tested.build(graph), make_backend(options));
    for (const Sizes& sizes : tested.calls) ASSERT_EQ(runner.check(sizes, tested.rounding), "");
  }
};

TEST_P(CudaCase, EveryVariantMatchesTheReference) {
  size_t most = 1;
  for (size_t turn = 0; turn < most; ++turn) {
    SCOPED_TRACE("candidate " + std::to_string(turn));
    check_with(
        {.choose_variant = [&](const gpu::Generator& generator, const plan::PlannedStep& planned) {
          const std::vector<int> candidates = generator.candidates(planned);
          most = std::max(most, candidates.size());
          return candidates[turn % candidates.size()];
        }});
  }
}

TEST_P(CudaCase, TuringCodeMatchesTheReference) { check_with({.as_compute_capability = 75}); }

TEST_P(CudaCase, AmpereCodeMatchesTheReference) {
  if (cuda::Gpu::describe(0).compute_capability < 80)
    GTEST_SKIP() << "the GPU is older than Ampere";
  check_with({.as_compute_capability = 80});
}

INSTANTIATE_TEST_SUITE_P(Variants, CudaCase, testing::Range(size_t{0}, all_cases().size()),
                         [](const auto& test) { return all_cases()[test.param].name; });

}  // namespace
}  // namespace headrace::test
