#include "vulkan/backend.h"

#include <utility>

#include "vulkan/availability.h"
#include "vulkan/codegen/generator.h"
#include "vulkan/jit/pipelines.h"
#include "vulkan/launch/queue.h"
#include "vulkan/target.h"

namespace headrace::vulkan {
namespace {

// Long calls are cut into slices by their estimated time, which must not be ten thousand times off.
plan::CostModel costs_of(const Features& features, int lanes) {
  plan::CostModel costs = kCostModel;
  costs.lanes = lanes;
  if (!features.is_software) return costs;
  costs.microseconds_per_flop = 1 / 5e3;  // 5 GFLOP/s
  costs.microseconds_per_byte = 1 / 2e3;  // 2 GB/s
  return costs;
}

class ShaderToolchain final : public gpu::Toolchain {
 public:
  ShaderToolchain(const Gpu& gpu, const BackendOptions& options)
      : generating_{.features = usable_features(gpu.logical().physical()),
                    .deterministic = options.deterministic},
        store_(make_pipeline_compiler(gpu.logical()), gpu.device(), options.cache_folder) {
    if (options.restrict_features) options.restrict_features(generating_.features);
  }

  std::unique_ptr<gpu::Generator> generator_for(const ir::Step& step) const override {
    return make_generator(step, generating_);
  }

  std::shared_ptr<gpu::Compilation> compilation_for(const gpu::Recipe& recipe) const override {
    return store_.compilation_for(recipe);
  }

  gpu::CodeHandle load(const gpu::Recipe& recipe) const override { return store_.load(recipe); }

 private:
  GeneratorOptions generating_;
  gpu::KernelStore store_;
};

class VulkanBackend final : public plan::Backend {
 public:
  explicit VulkanBackend(const BackendOptions& options)
      : overrides_(options.overrides),
        lanes_(options.lanes),
        gpu_(usable_gpu(options.device)),
        toolchain_(gpu_, options),
        model_(gpu_, options.memory_limit,
               [this] { return std::make_shared<CommandContext>(gpu_); }) {}

  std::unique_ptr<plan::Executable> compile(const ir::Program& program) override {
    return std::make_unique<gpu::GpuExecutable>(program, model_, toolchain_, costs(), overrides_);
  }

  std::unique_ptr<plan::WorkQueue> open_queue(const plan::QueueOptions& options) override {
    return std::make_unique<CommandQueue>(gpu_, model_, options);
  }

  ir::Target target() const override { return kTarget; }
  plan::CostModel costs() const override {
    return costs_of(gpu_.logical().physical().features, lanes_);
  }
  MemoryUsage memory() const override { return model_.heap->usage(); }
  void release_memory() override { model_.release_idle(); }

 private:
  gpu::ChoiceOverrides overrides_;
  int lanes_;
  const Gpu& gpu_;
  ShaderToolchain toolchain_;
  gpu::ModelResources model_;
};

}  // namespace

std::unique_ptr<plan::Backend> make_backend(const BackendOptions& options) {
  return std::make_unique<VulkanBackend>(options);
}

}  // namespace headrace::vulkan
