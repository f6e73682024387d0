#include "runtime/devices.h"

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
  if (options.threads < 0) {
    fail(ErrorKind::invalid_argument, "the thread count is {}, but must be 0 or more",
         options.threads);
  }
  if (options.reference && options.device.value_or(Device::cpu()) != Device::cpu()) {
    fail(ErrorKind::invalid_argument, "the reference runs only on the CPU");
  }
  if (options.reference) return Device::cpu();
  if (options.device)
    return options.device->kind == Device::Kind::cpu ? Device::cpu() : *options.device;
  return system_info().cuda_problem.empty() ? Device::cuda() : Device::cpu();
}

std::unique_ptr<plan::Backend> make_backend(Device device, const SessionOptions& options) {
  return device.kind == Device::Kind::cpu ? cpu::make_backend(options.threads)
                                          : cuda::make_backend(device.index, options.use_tf32);
}

passes::Target target_for(Device device) {
  return {.pixel_alignment = device.kind == Device::Kind::cuda ? 16U : 1U};
}

Tensor allocate(Device device, DType dtype, std::vector<int64_t> shape) {
  return device.kind == Device::Kind::cpu ? Tensor(dtype, std::move(shape))
                                          : cuda::allocate(device.index, dtype, std::move(shape));
}

void copy(const Tensor& source, const Tensor& target) {
  if (source.byte_count() == 0) return;
  if (source.device().kind == Device::Kind::cpu && target.device().kind == Device::Kind::cpu) {
    std::memmove(target.data(), source.data(), source.byte_count());
  } else {
    cuda::copy(source, target);
  }
}

}  // namespace runtime

SystemInfo system_info() {
  SystemInfo info;
  info.version = HEADRACE_VERSION;
  info.cpu_instruction_set = cpu::instruction_set();
  info.cpu_threads = cpu::available_threads();
  cuda::describe(info);
  return info;
}

Tensor copy_to(const Tensor& tensor, Device device) {
  Tensor result = runtime::allocate(device, tensor.dtype(), tensor.shape());
  runtime::copy(tensor, result);
  return result;
}

Tensor read_tensor_proto(const std::filesystem::path& path) { return onnx::load_tensor(path); }

}  // namespace headrace
