#include "cuda/backend.h"

#include <utility>

#include "base/fail.h"
#include "base/memory.h"
#include "cuda/context.h"
#include "cuda/executable.h"

namespace headrace::cuda {
namespace {

void require_supported(const SystemInfo::Gpu& gpu) {
  constexpr int kTuring = 75;
  if (gpu.compute_capability >= kTuring) return;
  fail(ErrorKind::device, "the {} has compute capability {}.{}, but 7.5 is needed", gpu.name,
       gpu.compute_capability / 10, gpu.compute_capability % 10);
}

Gpu& usable_gpu(int index) {
  try {
    require_supported(Gpu::describe(index));
    describe_nvrtc();
    return Gpu::at(index);
  } catch (const Error& error) {
    fail(error.kind(), "CUDA is not available: {}", error.what());
  }
}

class Backend final : public plan::Backend {
 public:
  explicit Backend(BackendOptions options)
      : options_(std::move(options)), gpu_(usable_gpu(options_.device)) {}

  std::unique_ptr<plan::Executable> compile(const ir::Program& program) override {
    return std::make_unique<Executable>(program, gpu_, weights_, options_);
  }

  std::unique_ptr<plan::Context> make_context() override { return std::make_unique<Context>(gpu_); }

  size_t weight_bytes() const override { return weights_.byte_count(); }

 private:
  BackendOptions options_;
  Gpu& gpu_;
  plan::WeightStore weights_;
};

}  // namespace

std::unique_ptr<plan::Backend> make_backend(const BackendOptions& options) {
  return std::make_unique<Backend>(options);
}

std::unique_ptr<plan::Backend> make_backend(int device, bool use_tf32) {
  return make_backend({.device = device, .use_tf32 = use_tf32});
}

Tensor allocate(int device, DType dtype, std::vector<int64_t> shape) {
  const Gpu& gpu = Gpu::at(device);
  const std::shared_ptr<void> memory =
      gpu.allocate(count_elements(shape) * size_of(dtype), Gpu::Lifetime::call);
  return {dtype, std::move(shape), memory.get(), gpu.device(), memory};
}

void copy(const Tensor& source, const Tensor& target) {
  const Tensor& on_gpu = target.device().kind == Device::Kind::cuda ? target : source;
  Gpu::at(on_gpu.device().index).copy(target.data(), source.data(), source.byte_count());
}

void describe(SystemInfo& info) {
  std::vector<std::string> problems;
  const auto attempt = [&](auto probe) {
    try {
      probe();
    } catch (const Error& error) {
      problems.emplace_back(error.what());
    }
  };
  attempt([&] {
    const Driver& api = driver();
    info.libraries.push_back(
        {"CUDA driver", text("{}.{}", api.version / 1000, api.version % 1000 / 10), api.path});
    for (int index = 0; index < api.device_count; ++index)
      info.gpus.push_back(Gpu::describe(index));
    require_supported(info.gpus.front());
  });
  attempt([&] { info.libraries.push_back(describe_nvrtc()); });
  info.cuda_problem = join(problems, "; and ");
}

}  // namespace headrace::cuda
