#include "cuda/availability.h"

#include <string>
#include <vector>

#include "base/fail.h"
#include "cuda/jit/nvrtc_compiler.h"

namespace headrace::cuda {
namespace {

void require_supported(const SystemInfo::Gpu& gpu) {
  constexpr int kTuring = 75;
  if (gpu.compute_capability >= kTuring) return;
  fail(ErrorKind::device, "the {} has compute capability {}.{}, but 7.5 is needed", gpu.name,
       gpu.compute_capability / 10, gpu.compute_capability % 10);
}

}  // namespace

Gpu& usable_gpu(int index) {
  try {
    const SystemInfo::Gpu gpu = Gpu::describe(index);
    require_supported(gpu);
    code_target_for(gpu.compute_capability);
    return Gpu::at(index);
  } catch (const Error& error) {
    fail(error.kind(), "CUDA is not available: {}", error.what());
  }
}

void describe_system(SystemInfo& info) {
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
  attempt([&] {
    info.libraries.push_back(describe_nvrtc());
    if (problems.empty()) code_target_for(info.gpus.front().compute_capability);
  });
  info.cuda_problem = join(problems, "; and ");
}

std::string find_problem() {
  SystemInfo info;
  describe_system(info);
  return info.cuda_problem;
}

bool is_meant_to_have_gpu() {
  try {
    driver();
  } catch (const NoGpu&) {
    return false;
  } catch (const Error&) {
    return true;  // The driver is there, but old or broken.
  }
  return true;
}

}  // namespace headrace::cuda
