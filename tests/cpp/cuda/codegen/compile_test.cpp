// Kernels are compiled here without a GPU, so that a machine with none still catches their errors.
#include <gtest/gtest.h>

#include <map>
#include <set>

#include "backend/cases.h"
#include "base/elements.h"
#include "base/text.h"
#include "cuda/codegen/generator.h"
#include "cuda/jit/nvrtc_compiler.h"
#include "cuda/target.h"
#include "ir/reference.h"
#include "support/runner.h"

namespace headrace::test {
namespace {

constexpr gpu::Architecture kTuring{75, 40, 64 << 10};
constexpr gpu::Architecture kHopper{90, 132, 227 << 10};

/// Compiles each kernel of the cases for which `identify` gives something new.
template <class Identify>
void compile_kernels(const cuda::GeneratorOptions& options, bool wide_index, Identify identify) {
  try {
    cuda::describe_nvrtc();
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  std::set<std::string> seen;
  for (const Case& tested : all_cases()) {
    const ir::Program program = tested.compile(cuda::target_for(options));
    for (const plan::PlannedStep& planned : plan::make_plan(program, tested.calls.front()).steps) {
      const ir::Step& step = program.steps[planned.step];
      const auto generator = cuda::make_generator(step, options);
      for (const gpu::Variant& variant : generator->candidates(planned)) {
        const bool is_chosen = variant == generator->choose_variant(planned);
        for (const gpu::Recipe& recipe : generator->generate(variant, wide_index)) {
          EXPECT_LE(recipe.shared_bytes, options.architecture.shared_bytes_per_block)
              << tested.name;
          const bool is_new = seen.insert(identify(step, recipe, is_chosen, variant)).second;
          if (!is_new) continue;
          ASSERT_NO_THROW(cuda::compile_kernel(recipe, {options.architecture.compute_capability}))
              << tested.name << ", variant " << variant.name() << '\n'
              << recipe.source;
        }
      }
    }
  }
  EXPECT_GT(seen.size(), 10U);
}

std::string by_template(const ir::Step& step, const gpu::Recipe& recipe, bool /*chosen*/,
                        const gpu::Variant& /*variant*/) {
  const std::string include_line = recipe.source.substr(0, recipe.source.find('\n'));
  return text("{} {} {}", recipe.name, include_line, step.primitive());
}

std::string by_template_and_type(const ir::Step& step, const gpu::Recipe& recipe, bool /*chosen*/,
                                 const gpu::Variant& /*variant*/) {
  return text("{} {} {} {}", recipe.name, step.primitive(), step.core.dtype(),
              step.multiplies_e4m3());
}

// Every kernel that a case would run, and each other variant once for each type.
std::string by_source(const ir::Step& step, const gpu::Recipe& recipe, bool chosen,
                      const gpu::Variant& variant) {
  return chosen ? recipe.source : text("{} {} {}", recipe.name, step.core.dtype(), variant.name());
}

TEST(CudaKernels, CompileForTuring) { compile_kernels({kTuring}, false, by_template_and_type); }
TEST(CudaKernels, CompileForHopper) { compile_kernels({kHopper}, false, by_template_and_type); }
TEST(CudaKernels, CompileWithWideIndices) { compile_kernels({kHopper}, true, by_template); }

TEST(CudaKernels, AreSharedByModelsThatDifferInAScalarWeight) {
  for (const DType dtype : {DType::f16, DType::f32, DType::f64}) {
    const auto source_for = [&](double factor) {
      Graph graph({});
      const ir::Value y = graph.input(dtype, {4, 8}) * ir::scalar(factor, dtype);
      const ir::Program program = graph.compile({y}, cuda::kTarget);
      const auto generator = cuda::make_generator(program.steps.at(0), {kHopper});
      return generator->generate(generator->default_variant(), false).at(0).source;
    };
    EXPECT_EQ(source_for(0.7), source_for(-19));
    EXPECT_NE(source_for(0.7), source_for(0.5));
  }
}

TEST(CudaKernels, OfADecoderInlineItsNormsAndRope) {
  const std::map<std::string, int> expected{{"normalized_linear_float16", 2},
                                            {"gated_four_bit_linear_float16", 1},
                                            {"gated_four_bit_linear_float32", 1},
                                            {"kv_cache_after_rope", 1},
                                            {"kv_cache_after_interleaved_rope", 2}};
  std::map<std::string, int> inlined;
  for (const Case& tested : all_cases()) {
    if (!expected.contains(tested.name)) continue;
    const ir::Program program = tested.compile(cuda::kTarget);
    for (const plan::PlannedStep& planned : plan::make_plan(program, tested.calls.front()).steps) {
      const ir::Step& step = program.steps[planned.step];
      const auto generator = cuda::make_generator(step, {kHopper});
      if (generator->inlines_producers(generator->choose_variant(planned)))
        inlined[tested.name] += static_cast<int>(step.producers.size());
    }
  }
  EXPECT_EQ(inlined, expected);
}

TEST(CudaKernels, MultiplyFloat8WhereTheGpuCan) {
  const Case& tested = *std::ranges::find(all_cases(), "float8_linear", &Case::name);
  const auto float8_matmuls = [&](const cuda::GeneratorOptions& options) {
    return std::ranges::count_if(tested.compile(cuda::target_for(options)).steps,
                                 &ir::Step::multiplies_e4m3);
  };
  EXPECT_GT(float8_matmuls({kHopper}), 0);
  EXPECT_EQ(float8_matmuls({kTuring}), 0);
  EXPECT_EQ(float8_matmuls({.architecture = kHopper, .use_tf32 = false}), 0);
}

TEST(CudaKernels, RepackedWeightsCanBeUnpacked) {
  int repacked = 0;
  for (const Case& tested : all_cases()) {
    if (tested.name.find("bit_linear") == std::string::npos) continue;
    const ir::Program program = tested.compile(cuda::kTarget);
    for (const ir::Step& step : program.steps) {
      const auto generator = cuda::make_generator(step, {kHopper});
      for (const gpu::Recipe& recipe : generator->generate(generator->default_variant(), false)) {
        for (const gpu::MemoryRef& place : recipe.pointers) {
          if (place.repacking == nullptr) continue;
          const Tensor elements = ir::evaluate(place.constant);
          const Tensor again(elements.dtype(), elements.shape());
          place.repacking->undo(place.repacking->apply(elements), again);
          EXPECT_EQ(to_integers(again), to_integers(elements)) << tested.name;
          ++repacked;
        }
      }
    }
  }
  EXPECT_GT(repacked, 3);
}

// These take minutes; `make test-slow` runs them.
TEST(CudaKernels, DISABLED_AllCompileForTuring) { compile_kernels({kTuring}, false, by_source); }
TEST(CudaKernels, DISABLED_AllCompileForHopper) { compile_kernels({kHopper}, false, by_source); }
TEST(CudaKernels, DISABLED_AllCompileForTuringWithWideIndices) {
  compile_kernels({kTuring}, true, by_source);
}
TEST(CudaKernels, DISABLED_AllCompileForHopperWithWideIndices) {
  compile_kernels({kHopper}, true, by_source);
}

}  // namespace
}  // namespace headrace::test
