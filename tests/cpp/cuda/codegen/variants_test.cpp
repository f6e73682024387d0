// The kernels that a GPU would not choose at the tests' sizes: other variants, 64-bit indices, and
// older GPUs' code.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "backend/cases.h"
#include "base/text.h"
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

  /// How the outputs differ from the reference's; empty if in no way.
  static std::string mismatches_with(const cuda::BackendOptions& options) {
    const Case& tested = all_cases()[GetParam()];
    Graph graph(tested.calls.front());
    Runner runner(BackendKind::cuda_tf32, graph, tested.build(graph), make_backend(options));
    for (const Sizes& sizes : tested.calls) {
      if (std::string report = runner.check(sizes, tested.rounding); !report.empty()) return report;
    }
    return "";
  }

  static void check_with(const cuda::BackendOptions& options) {
    EXPECT_EQ(mismatches_with(options), "");
  }

  /// Runs each step's first candidate, then its second, and so on.
  static void check_every_variant(bool wide_index) {
    size_t most = 1;
    for (size_t turn = 0; turn < most; ++turn) {
      std::set<std::string> names;
      const auto choose = [&](const gpu::Generator& generator, const plan::PlannedStep& planned) {
        const std::vector<gpu::Variant> candidates = generator.candidates(planned);
        most = std::max(most, candidates.size());
        const gpu::Variant variant = candidates[turn % candidates.size()];
        names.insert(variant.name());
        return variant;
      };
      const std::string report =
          mismatches_with({.overrides = {.variant = choose, .wide_index = wide_index}});
      EXPECT_EQ(report, "") << "with the variants " << join(names);
    }
  }
};

TEST_P(CudaCase, EveryVariantMatchesTheReference) { check_every_variant(/*wide_index=*/false); }

TEST_P(CudaCase, WideIndicesMatchTheReference) { check_every_variant(/*wide_index=*/true); }

// On Hopper, this is what runs most matmuls and convolutions on `mma.sync`.
TEST_P(CudaCase, WideIndicesInTuringCodeMatchTheReference) {
  check_with({.as_compute_capability = 75, .overrides = {.wide_index = true}});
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
