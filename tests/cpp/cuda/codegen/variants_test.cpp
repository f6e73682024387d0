// The kernels that a GPU would not choose at the tests' sizes: other variants, 64-bit indices, and
// older GPUs' code.
#include <gtest/gtest.h>

#include "backend/every_variant.h"
#include "cuda/backend_options.h"
#include "cuda/driver/gpu.h"

namespace headrace::test {
namespace {

class CudaCase : public testing::TestWithParam<size_t> {
 protected:
  void SetUp() override {
    if (const std::string why = missing_device(BackendKind::cuda_tf32); !why.empty())
      GTEST_SKIP() << why;
  }

  static void check_with(const cuda::BackendOptions& options) {
    EXPECT_EQ(mismatches_on(BackendKind::cuda_tf32, make_backend(options), all_cases()[GetParam()]),
              "");
  }

  static void check_every_variant(bool wide_index) {
    const auto make = [](const gpu::ChoiceOverrides& overrides) {
      return cuda::make_backend({.overrides = overrides});
    };
    test::check_every_variant(BackendKind::cuda_tf32, make, all_cases()[GetParam()], wide_index);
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
