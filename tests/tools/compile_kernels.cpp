// compile_kernels [--digests] FOLDER...
//
// Runs each folder's model.onnx on its 0.pb, 1.pb... on the CPU, and compiles for Turing and Hopper
// every CUDA kernel that the same run on a GPU would launch. It needs NVRTC, but no GPU.
// With --digests it prints a digest of each kernel's source and launch instead.
#include <array>
#include <iostream>
#include <set>

#include "cpu/backend.h"
#include "cuda/codegen/generator.h"
#include "cuda/jit/nvrtc_compiler.h"
#include "cuda/target.h"
#include "ops/families.h"
#include "runtime/executor.h"
#include "runtime/signature.h"

namespace headrace {
namespace {

constexpr std::array<gpu::Architecture, 2> kArchitectures{
    {{75, 40, 64 << 10}, {90, 132, 227 << 10}}};

using Kernels = std::set<Key>;

bool prints_digests = false;

class CompilingExecutable final : public plan::Executable {
 public:
  CompilingExecutable(const ir::Program& program, plan::Backend& cpu, Kernels& compiled)
      : program_(program), on_cpu_(cpu.compile(program)), compiled_(compiled) {}

  std::unique_ptr<plan::Prepared> prepare(const plan::Plan& plan) const override {
    for (const plan::PlannedStep& planned : plan.steps) {
      for (const gpu::Architecture& architecture : kArchitectures) {
        const auto generator = cuda::make_generator(program_.steps[planned.step], {architecture});
        const cuda::CodeTarget target{architecture.compute_capability};
        for (const gpu::Recipe& recipe :
             generator->generate(generator->choose_variant(planned), false)) {
          if (prints_digests) {
            std::cout << text("{}\n", key_of(recipe.source, recipe.threads, recipe.shared_bytes));
          } else if (compiled_.insert(key_of_kernel(recipe, target)).second) {
            compile_kernel(recipe, target);
          }
        }
      }
    }
    return on_cpu_->prepare(plan);
  }

 private:
  const ir::Program& program_;
  std::unique_ptr<plan::Executable> on_cpu_;
  Kernels& compiled_;
};

class CompilingBackend final : public plan::Backend {
 public:
  explicit CompilingBackend(std::shared_ptr<ThreadPool> pool)
      : cpu_(cpu::make_backend(std::move(pool))) {}

  std::unique_ptr<plan::Executable> compile(const ir::Program& program) override {
    return std::make_unique<CompilingExecutable>(program, *cpu_, compiled());
  }
  std::unique_ptr<plan::WorkQueue> open_queue(const plan::QueueOptions& options) override {
    return cpu_->open_queue(options);
  }
  ir::Target target() const override { return cuda::kTarget; }
  plan::CostModel costs() const override { return cpu_->costs(); }
  MemoryUsage memory() const override { return cpu_->memory(); }
  void release_memory() override { cpu_->release_memory(); }

  static Kernels& compiled() {
    static Kernels kernels;
    return kernels;
  }

 private:
  std::unique_ptr<plan::Backend> cpu_;
};

void run(const std::filesystem::path& folder) {
  const lower::Lowering model(onnx::load_model(folder / "model.onnx"), ops::builtin_operators());
  const runtime::Signature signature(model, Device::cpu());
  NamedTensors inputs;
  for (const TensorInfo& input : signature.required_inputs()) {
    inputs.emplace(input.name, onnx::load_tensor(folder / text("{}.pb", inputs.size())));
  }
  runtime::CallShapes shapes;
  const runtime::Tensors tensors = signature.accept(inputs, shapes);

  const auto pool = make_thread_pool(1);
  const auto blocks = std::make_shared<runtime::HostBlocks>();
  CompilingBackend backend(pool);
  runtime::Compiler compiler{model, &backend, Device::cpu()};
  runtime::CodeCache code(compiler);
  runtime::ProgramCache programs(compiler, model.entry(shapes.ranks));
  const runtime::Call::Model shared{Device::cpu(), backend, *pool, *blocks, signature.outputs()};
  const RunOptions options;
  runtime::Call call(shared, options, std::nullopt, /*waits=*/true);
  execute(code, programs, tensors, shapes.symbols, call);
}

}  // namespace
}  // namespace headrace

int main(int argc, char** argv) {
  int status = 0;
  headrace::prints_digests = argc > 1 && std::string_view(argv[1]) == "--digests";
  for (const char* folder : std::span(argv, argc).subspan(headrace::prints_digests ? 2 : 1)) {
    try {
      headrace::run(folder);
    } catch (const std::exception& error) {
      std::cerr << folder << ": " << error.what() << '\n';
      status = 1;
    }
  }
  std::cout << headrace::CompilingBackend::compiled().size() << " kernels\n";
  return status;
}
