#include "support/runner.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "cuda/platform.h"
#include "cuda/target.h"
#include "ir/reference.h"
#include "support/vulkan.h"
#include "vulkan/platform.h"

namespace headrace::test {
namespace {

// Repeated, this byte is a large number in every type, so it passes for neither NaN nor a result.
constexpr uint8_t kPoison = 0x7b;
constexpr size_t kFenceBytes = 256;

/// Poison, with more of it on either side.
Tensor fenced_tensor(DType dtype, Sizes shape) {
  const size_t bytes = count_elements(shape) * size_of(dtype) + 2 * kFenceBytes;
  const std::shared_ptr<void> memory = allocate_host(bytes);
  std::memset(memory.get(), kPoison, bytes);
  return {dtype, std::move(shape), static_cast<uint8_t*>(memory.get()) + kFenceBytes, Device::cpu(),
          memory};
}

bool fences_stand(const Tensor& tensor) {
  const auto is_poison = [](const uint8_t* fence) {
    return std::cmp_equal(std::count(fence, fence + kFenceBytes, kPoison), kFenceBytes);
  };
  const auto* data = static_cast<const uint8_t*>(tensor.data());
  return is_poison(data - kFenceBytes) && is_poison(data + tensor.byte_count());
}

bool is_vulkan(BackendKind kind) {
  return kind == BackendKind::vulkan || kind == BackendKind::vulkan_plain;
}

std::unique_ptr<plan::Backend> make_backend(BackendKind kind, int cpu_threads) {
  if (kind == BackendKind::cpu) return cpu::make_backend(std::make_shared<ThreadPool>(cpu_threads));
  if (is_vulkan(kind))
    return vulkan::make_backend(vulkan_options(kind == BackendKind::vulkan_plain));
  return cuda::make_backend(0, {.use_tf32 = kind == BackendKind::cuda_tf32});
}

SystemInfo described_by(const plan::Platform& platform) {
  SystemInfo info;
  platform.describe(info);
  return info;
}

}  // namespace

std::string to_string(BackendKind kind) {
  constexpr std::array kNames{"cpu", "cuda_tf32", "cuda_strict", "vulkan", "plain_vulkan"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string missing_device(BackendKind kind) {
  if (kind == BackendKind::cpu) return {};
  if (is_vulkan(kind)) {
    static const std::string problem = described_by(vulkan::platform()).vulkan_problem;
    return problem;
  }
  static const std::string problem = described_by(cuda::platform()).cuda_problem;
  return problem;
}

Runner::Runner(BackendKind kind, Graph& graph, Values outputs, int cpu_threads)
    : Runner(kind, graph, std::move(outputs), make_backend(kind, cpu_threads)) {}

Runner::Runner(BackendKind kind, Graph& graph, Values outputs,
               std::unique_ptr<plan::Backend> backend, const std::optional<ir::Target>& target)
    : kind_(kind),
      graph_(graph),
      outputs_(std::move(outputs)),
      program_(graph.compile(outputs_, target.value_or(backend->target()))),
      backend_(std::move(backend)),
      executable_(backend_->compile(program_)) {}

const Runner::Ready& Runner::ready_for(const Sizes& sizes) {
  Ready& ready = plans_[sizes];
  if (!ready.prepared) {
    expect(graph_.admits(sizes), "sizes that pass the graph's guards");
    ready.plan = plan::make_plan(program_, sizes, backend_->costs());
    plan::check_plan(program_, ready.plan);
    plan::check_plan(program_, plan::make_plan(program_, sizes, cuda::kCostModel));
    ready.prepared = executable_->prepare(ready.plan);
  }
  return ready;
}

std::vector<Tensor> Runner::run(const Sizes& sizes, const std::vector<Tensor>& inputs) {
  const Ready& ready = ready_for(sizes);
  std::vector<Tensor> outputs;
  for (const ir::Value& value : outputs_) {
    outputs.push_back(fenced_tensor(value.dtype(), evaluate(value.shape(), sizes)));
  }
  const std::unique_ptr<plan::WorkQueue> queue = backend_->open_queue({});
  if (!ready.plan.steps.empty()) queue->run(*ready.prepared, inputs, outputs);
  queue->wait();
  expect(std::ranges::all_of(outputs, fences_stand), "no write beside an output");
  return outputs;
}

std::string Runner::check(const Sizes& sizes, Rounding rounding) {
  const std::vector<Tensor> inputs = graph_.draw_inputs(sizes, ++calls_);
  const std::vector<Tensor> expected = ir::evaluate(outputs_, inputs, sizes);
  std::string report;
  try {
    const std::vector<Tensor> actual = run(sizes, inputs);
    for (size_t i = 0; i < actual.size(); ++i) {
      const std::string found =
          mismatches(actual[i], expected[i], {rounding, kind_ == BackendKind::cuda_tf32});
      if (!found.empty()) report += text("\noutput {} ({}): {}", i, actual[i].dtype(), found);
    }
  } catch (const Error& error) {
    report = text("\n{}", error.what());
  }
  if (report.empty()) return {};
  return text("call {} with sizes {} of steps {}{}", calls_, sizes, join(step_names(program_)),
              report);
}

}  // namespace headrace::test
