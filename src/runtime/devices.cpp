#include "runtime/devices.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <utility>

#include "base/fail.h"
#include "cpu/platform.h"
#include "cuda/platform.h"
#include "headrace/system.h"
#include "onnx/model.h"
#include "vulkan/platform.h"

namespace headrace {
namespace {

struct DeviceKind {
  Device::Kind kind;
  const plan::Platform& (*platform)();
};

// A session that names no device takes the first that it may.
constexpr std::array kDeviceKinds{
    DeviceKind{Device::Kind::cuda, cuda::platform},
    DeviceKind{Device::Kind::vulkan, vulkan::platform},
    DeviceKind{Device::Kind::cpu, cpu::platform},
};

bool is_host(Device device) { return device.kind == Device::Kind::cpu; }

void require_plain(DType dtype) {
  if (!is_plain(dtype))
    fail(ErrorKind::invalid_argument, "a GPU cannot use a tensor of type {}", dtype);
}

void warn_of_unusable_gpu() {
  static constinit std::atomic_flag has_looked;
  if (has_looked.test_and_set()) return;
  for (const DeviceKind& entry : kDeviceKinds) {
    const std::string problem = entry.platform().why_passed_over();
    if (problem.empty()) continue;
    std::fputs(text("headrace: running on the CPU, because {}\n", problem).c_str(), stderr);
    return;
  }
}

}  // namespace

namespace runtime {

const plan::Platform& platform_of(Device device) {
  const auto* const found = std::ranges::find(kDeviceKinds, device.kind, &DeviceKind::kind);
  expect(found != kDeviceKinds.end(), "a known kind of device");
  return found->platform();
}

Device choose_device(const SessionOptions& options) {
  if (options.reference && options.device.value_or(Device::cpu()) != Device::cpu()) {
    fail(ErrorKind::invalid_argument, "the reference runs only on the CPU");
  }
  if (options.reference) return Device::cpu();
  if (options.device) return is_host(*options.device) ? Device::cpu() : *options.device;
  const Device device = default_device();
  if (is_host(device)) warn_of_unusable_gpu();
  return device;
}

TraceRange::TraceRange(const char* name) {
  for (const DeviceKind& entry : kDeviceKinds) entry.platform().begin_trace_range(name);
}

TraceRange::~TraceRange() {
  for (const DeviceKind& entry : kDeviceKinds) entry.platform().end_trace_range();
}

}  // namespace runtime

using runtime::platform_of;

SystemInfo system_info(std::optional<Device::Kind> only) {
  SystemInfo info;
  info.version = HEADRACE_VERSION;
  for (const DeviceKind& entry : kDeviceKinds) {
    if (only.value_or(entry.kind) == entry.kind) entry.platform().describe(info);
  }
  return info;
}

Device default_device() {
  for (const DeviceKind& entry : kDeviceKinds) {
    if (entry.platform().may_be_default()) return {entry.kind, 0};
  }
  return Device::cpu();
}

std::string device_problem(Device device) {
  try {
    platform_of(device).check_health(device.index);
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

void synchronize(Device device, std::optional<Stream> stream) {
  platform_of(device).synchronize(device.index, stream);
}

Tensor allocate(Device device, DType dtype, std::vector<int64_t> shape) {
  if (!is_host(device)) require_plain(dtype);
  return platform_of(device).allocate(device.index, dtype, std::move(shape));
}

Tensor allocate_pinned(DType dtype, std::vector<int64_t> shape, int gpu) {
  require_plain(dtype);
  return platform_of(Device::cuda(gpu)).allocate_pinned(gpu, dtype, std::move(shape));
}

Tensor open_shared_gpu_memory(std::span<const std::byte> handle, size_t bytes, int gpu) {
  return platform_of(Device::cuda(gpu)).open_shared_memory(gpu, handle, bytes);
}

void copy(const Tensor& source, const Tensor& target) {
  if (!is_array(source.dtype()) || source.dtype() != target.dtype() ||
      source.element_count() != target.element_count()) {
    fail(ErrorKind::invalid_argument, "cannot copy {} {} to {} {}", source.dtype(), source.shape(),
         target.dtype(), target.shape());
  }
  if (source.element_count() == 0) return;
  if (!is_host(source.device()) && !is_host(target.device()) &&
      source.device().kind != target.device().kind)
    return copy(copy_to(source, Device::cpu()), target);
  // The GPU's platform does the copy, if either tensor is on one. Strings live only on the host.
  const Device device = is_host(target.device()) ? source.device() : target.device();
  platform_of(source.dtype() == DType::string ? Device::cpu() : device).copy(source, target);
}

Tensor copy_to(const Tensor& tensor, Device device) {
  if (tensor.dtype() == DType::sequence) {
    std::vector<Tensor> items;
    for (const Tensor& item : tensor.items()) items.push_back(copy_to(item, device));
    return Tensor::sequence(std::move(items));
  }
  if (!is_array(tensor.dtype())) return tensor;
  Tensor result = allocate(device, tensor.dtype(), tensor.shape());
  copy(tensor, result);
  return result;
}

Tensor read_tensor_proto(const std::filesystem::path& path) { return onnx::load_tensor(path); }

}  // namespace headrace
