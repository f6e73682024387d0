// Generating and compiling for devices that are not there.
#include "vulkan/codegen/generator.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "backend/cases.h"
#include "plan/plan.h"
#include "support/runner.h"
#include "vulkan/jit/shader_compiler.h"
#include "vulkan/target.h"

namespace headrace::test {
namespace {

using testing::HasSubstr;

vulkan::Features card(int subgroup_size, vulkan::MatrixShape shape) {
  return {.float16 = true,
          .subgroup_arithmetic = true,
          .subgroup_size = subgroup_size,
          .shared_bytes = 32 << 10,
          .max_threads = 512,
          .compute_units = 32,
          .cooperative_matrices = {shape}};
}

TEST(VulkanGenerators, NameATypeThatTheDeviceLacks) {
  Graph graph({3});
  const ir::Value wide = cast(graph.input(DType::f32, {graph.size(0)}), DType::f64) * 0.1;
  const ir::Value result = cast(wide, DType::f32);
  result.attribute_to("Mul 'scale'");
  const ir::Program program = graph.compile({result}, vulkan::kTarget);
  EXPECT_THAT([&] { vulkan::make_generator(program.steps.front(), {card(32, {16, 16, 16})}); },
              testing::ThrowsMessage<Error>(HasSubstr("Mul 'scale' computes in float64")));
}

// NVIDIA's and AMD's cards have the first shape, and Intel's the others.
TEST(VulkanGenerators, CompileForEveryShapeOfCooperativeMatrices) {
  if (const std::string why = missing_device(BackendKind::vulkan); !why.empty())
    GTEST_SKIP() << why;
  if (!vulkan::compiles_cooperative_matrices()) GTEST_SKIP() << "the shader compiler is too old";
  const Case& layer = *std::ranges::find(all_cases(), "encoder_layer_float16", &Case::name);
  Graph graph(layer.calls.front());
  const ir::Program program = graph.compile(layer.build(graph), vulkan::kTarget);
  const plan::Plan plan = plan::make_plan(program, layer.calls.front());
  for (const vulkan::Features& features :
       {card(64, {16, 16, 16}), card(16, {8, 8, 16}), card(32, {8, 16, 16})}) {
    std::set<std::string> names;
    for (const plan::PlannedStep& planned : plan.steps) {
      const auto generator = vulkan::make_generator(program.steps[planned.step], {features});
      for (const gpu::Variant& variant : generator->candidates(planned)) {
        if (!variant.name().starts_with("cooperative") || !names.insert(variant.name()).second)
          continue;
        for (const gpu::Recipe& recipe : generator->generate(variant, /*wide_index=*/false)) {
          EXPECT_LE(recipe.threads, features.max_threads);
          EXPECT_NO_THROW(vulkan::compile_shader(recipe));
        }
      }
    }
    EXPECT_THAT(names, testing::Contains("cooperative128x128"));
    EXPECT_THAT(names, testing::Contains(HasSubstr("splits")));
  }
}

}  // namespace
}  // namespace headrace::test
