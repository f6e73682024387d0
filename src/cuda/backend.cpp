#include "cuda/backend.h"

#include <utility>

#include "cuda/availability.h"
#include "cuda/backend_options.h"
#include "cuda/codegen/generator.h"
#include "cuda/jit/modules.h"
#include "cuda/launch/queue.h"
#include "cuda/target.h"

namespace headrace::cuda {
namespace {

gpu::GeneratorOptions generator_options(const Gpu& gpu, const BackendOptions& options) {
  gpu::Architecture architecture = gpu.architecture();
  if (options.as_compute_capability != 0)
    architecture.compute_capability = options.as_compute_capability;
  return {architecture, options.use_tf32, options.deterministic};
}

CodeTarget code_target(const Gpu& gpu, int compute_capability) {
  CodeTarget target = code_target_for(compute_capability);
  if (compute_capability != gpu.architecture().compute_capability) target.portable = true;
  return target;
}

class NvrtcToolchain final : public gpu::Toolchain {
 public:
  NvrtcToolchain(const Gpu& gpu, const BackendOptions& options)
      : generating_(generator_options(gpu, options)),
        target_(code_target(gpu, generating_.architecture.compute_capability)),
        store_(make_module_compiler(gpu, target_), gpu.device(), options.cache_folder) {}

  std::unique_ptr<gpu::Generator> generator_for(const ir::Step& step) const override {
    return make_generator(step, generating_);
  }

  std::shared_ptr<gpu::Compilation> compilation_for(const gpu::Recipe& recipe) const override {
    return store_.compilation_for(recipe);
  }

  gpu::CodeHandle load(const gpu::Recipe& recipe) const override { return store_.load(recipe); }

  /// The loosest that its kernels are compiled for.
  Dependency dependency() const {
    return target_.compute_capability >= kHopper ? Dependency::programmatic : Dependency::full;
  }

 private:
  gpu::GeneratorOptions generating_;
  CodeTarget target_;
  gpu::KernelStore store_;
};

class CudaBackend final : public plan::Backend {
 public:
  explicit CudaBackend(BackendOptions options)
      : options_(std::move(options)),
        gpu_(usable_gpu(options_.device)),
        toolchain_(gpu_, options_),
        model_(gpu_, options_.memory_limit,
               [this] { return std::make_shared<StreamContext>(gpu_); }) {}

  std::unique_ptr<plan::Executable> compile(const ir::Program& program) override {
    return std::make_unique<gpu::GpuExecutable>(program, model_, toolchain_, kCostModel,
                                                options_.overrides);
  }

  std::unique_ptr<plan::WorkQueue> open_queue(const plan::QueueOptions& options) override {
    return std::make_unique<StreamQueue>(gpu_, model_, toolchain_.dependency(), options);
  }

  ir::Target target() const override { return target_for(generator_options(gpu_, options_)); }

  plan::CostModel costs() const override {
    plan::CostModel costs = kCostModel;
    costs.lanes = options_.lanes;
    return costs;
  }

  MemoryUsage memory() const override { return model_.heap->usage(); }

  void release_memory() override { model_.release_idle(); }

 private:
  BackendOptions options_;
  const Gpu& gpu_;
  NvrtcToolchain toolchain_;
  gpu::ModelResources model_;
};

}  // namespace

std::unique_ptr<plan::Backend> make_backend(const BackendOptions& options) {
  return std::make_unique<CudaBackend>(options);
}

std::unique_ptr<plan::Backend> make_backend(int device, const SessionOptions& options) {
  return make_backend({.device = device,
                       .use_tf32 = options.use_tf32,
                       .deterministic = options.deterministic,
                       .memory_limit = options.gpu_mem_limit,
                       .lanes = options.lanes ? plan::kMostLanes : 1,
                       .cache_folder = options.cache_folder});
}

}  // namespace headrace::cuda
