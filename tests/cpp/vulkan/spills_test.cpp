// Mesa's RADV compiles for an AMD card that is not there. tests/vulkan/check_spills.sh runs this.
#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <set>

#include "backend/cases.h"
#include "base/text.h"
#include "vulkan/availability.h"
#include "vulkan/codegen/generator.h"
#include "vulkan/jit/pipelines.h"
#include "vulkan/on_vulkan.h"
#include "vulkan/target.h"

namespace headrace::test {
namespace {

bool is_tuned(const ir::Step& step) {
  const ir::Value& core = step.core;
  return core.dtype() != DType::f64 &&
         (core.is<ir::MatMul>() || core.is<ir::BlockMatMul>() || core.is<ir::GroupedMatMul>() ||
          core.is<ir::Conv>() || core.is<ir::Attention>());
}

/// From what RADV_DEBUG=shaderstats prints. Throws if that does not have it.
int statistic(const std::string& report, const std::string& name) {
  const std::string label = "\n" + name + ": ";
  return std::stoi(report.substr(report.find(label)).substr(label.size()));
}

class SpillCheck {
 public:
  void check(const std::string& name, const gpu::Recipe& recipe) {
    if (!seen_.insert(recipe.source).second) return;
    testing::internal::CaptureStderr();
    EXPECT_NO_THROW(compiler_->compile(recipe));
    const std::string report = testing::internal::GetCapturedStderr();
    EXPECT_EQ(statistic(report, "Spilled VGPRs"), 0) << name;
    EXPECT_EQ(statistic(report, "Spilled SGPRs"), 0) << name;
    EXPECT_EQ(statistic(report, "Scratch size"), 0) << name;
    fullest = std::max(fullest, {statistic(report, "VGPRs"), name});
  }

  size_t shader_count() const { return seen_.size(); }

  const vulkan::PhysicalDevice& physical = vulkan::usable_device(0);
  std::pair<int, std::string> fullest;  ///< The most VGPRs, and whose they are.

 private:
  vulkan::LogicalDevice device_{physical};
  std::shared_ptr<const gpu::KernelCompiler> compiler_ = make_pipeline_compiler(device_);
  std::set<std::string> seen_;
};

TEST(Radv, DISABLED_TunedShadersSpillNoRegisters) {
  if (std::getenv("RADV_FORCE_FAMILY") == nullptr) GTEST_SKIP() << "runs in make test-vulkan";
  SpillCheck spills;
  const vulkan::GeneratorOptions options{vulkan::usable_features(spills.physical)};
  std::set<std::string> forms;
  for (const Case& tested : all_cases()) {
    const ir::Program program = tested.compile(vulkan::kTarget);
    for (const plan::PlannedStep& planned : plan::make_plan(program, tested.calls.front()).steps) {
      const ir::Step& step = program.steps[planned.step];
      if (!is_tuned(step)) continue;
      const auto generator = vulkan::make_generator(step, options);
      for (const gpu::Variant& variant : generator->candidates(planned)) {
        // Each variant once for each primitive and set of types.
        std::string form = text("{} {}", step.primitive(), variant.name());
        for (const ir::Value& operand : step.core.inputs()) form += text(" {}", operand.dtype());
        if (const auto* format = step.core.as<ir::BlockMatMul>())
          form += text(" {} bits", format->bits);
        if (!forms.insert(form).second) continue;
        for (const gpu::Recipe& recipe : generator->generate(variant, /*wide_index=*/false))
          spills.check(text("{} in {}", form, tested.name), recipe);
      }
    }
  }
  EXPECT_GT(spills.shader_count(), 20U);
  std::cout << text("{}: {} shaders, {} cooperative shapes, at most {} VGPRs ({})\n",
                    spills.physical.info.name, spills.shader_count(),
                    options.features.cooperative_matrices.size(), spills.fullest.first,
                    spills.fullest.second);
}

}  // namespace
}  // namespace headrace::test
