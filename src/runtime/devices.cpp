#include "runtime/devices.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/fail.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "headrace/system.h"
#include "onnx/model.h"

namespace headrace {
namespace runtime {

Device choose_device(const SessionOptions& options) {
  if (options.reference && options.device.value_or(Device::cpu()) != Device::cpu()) {
    fail(ErrorKind::invalid_argument, "the reference runs only on the CPU");
  }
  if (options.reference) return Device::cpu();
  if (options.device)
    return options.device->kind == Device::Kind::cpu ? Device::cpu() : *options.device;
  return system_info().cuda_problem.empty() ? Device::cuda() : Device::cpu();
}

std::unique_ptr<plan::Backend> make_backend(Device device, const SessionOptions& options,
                                            std::shared_ptr<ThreadPool> pool) {
  return device.kind == Device::Kind::cpu ? cpu::make_backend(std::move(pool))
                                          : cuda::make_backend(device.index, options);
}

}  // namespace runtime

namespace {

void require_plain(DType dtype) {
  if (!is_plain(dtype))
    fail(ErrorKind::invalid_argument, "a GPU cannot use a tensor of type {}", dtype);
}

}  // namespace

SystemInfo system_info() {
  SystemInfo info;
  info.version = HEADRACE_VERSION;
  info.cpu_instruction_set = cpu::instruction_set();
  info.cpu_threads = available_cores();
  cuda::describe(info);
  return info;
}

std::string device_problem(Device device) {
  try {
    if (device.kind == Device::Kind::cuda) cuda::check_health(device.index);
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

void synchronize(Device device, std::optional<Stream> stream) {
  if (device.kind == Device::Kind::cuda) cuda::synchronize(device.index, stream);
}

Tensor allocate(Device device, DType dtype, std::vector<int64_t> shape) {
  if (device.kind == Device::Kind::cpu) return {dtype, std::move(shape)};
  require_plain(dtype);
  return cuda::allocate(device.index, dtype, std::move(shape));
}

Tensor allocate_pinned(DType dtype, std::vector<int64_t> shape, int gpu) {
  require_plain(dtype);
  return cuda::allocate_pinned(gpu, dtype, std::move(shape));
}

Tensor open_shared_gpu_memory(std::span<const std::byte> handle, size_t bytes, int gpu) {
  return cuda::open_shared_memory(gpu, handle, bytes);
}

void copy(const Tensor& source, const Tensor& target) {
  if (!is_array(source.dtype()) || source.dtype() != target.dtype() ||
      source.element_count() != target.element_count()) {
    fail(ErrorKind::invalid_argument, "cannot copy {} {} to {} {}", source.dtype(), source.shape(),
         target.dtype(), target.shape());
  }
  if (source.element_count() == 0) return;
  if (source.dtype() == DType::string) {
    std::ranges::copy(source.elements<std::string>(), target.elements<std::string>().begin());
  } else if (source.device().kind == Device::Kind::cpu &&
             target.device().kind == Device::Kind::cpu) {
    std::memmove(target.data(), source.data(), source.byte_count());
  } else {
    cuda::copy(source, target);
  }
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
