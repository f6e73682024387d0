#include "cpu/platform.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>

#include "base/fail.h"
#include "cpu/backend.h"

namespace headrace::cpu {
namespace {

class CpuPlatform final : public plan::Platform {
 public:
  void describe(SystemInfo& info) const override {
    info.cpu_instruction_set = instruction_set();
    info.cpu_threads = available_cores();
  }
  bool may_be_default() const override { return true; }
  void check_health(int /*index*/) const override {}

  std::unique_ptr<plan::Backend> make_backend(int /*index*/,
                                              const SessionOptions& options) const override {
    return cpu::make_backend(options.thread_pool);
  }

  Tensor allocate(int /*index*/, DType dtype, std::vector<int64_t> shape) const override {
    return {dtype, std::move(shape)};
  }

  // The CPU reads any host memory in place.
  Tensor allocate_pinned(int index, DType dtype, std::vector<int64_t> shape) const override {
    return allocate(index, dtype, std::move(shape));
  }

  Tensor open_shared_memory(int /*index*/, std::span<const std::byte> /*handle*/,
                            size_t /*bytes*/) const override {
    fail(ErrorKind::invalid_argument, "only a GPU's memory can be opened by a handle");
  }

  // Its work is done by the time a call returns.
  void synchronize(int /*index*/, std::optional<Stream> /*stream*/) const override {}

  void copy(const Tensor& source, const Tensor& target) const override {
    if (source.dtype() == DType::string) {
      std::ranges::copy(source.elements<std::string>(), target.elements<std::string>().begin());
    } else {
      std::memmove(target.data(), source.data(), source.byte_count());
    }
  }
};

}  // namespace

const plan::Platform& platform() {
  static const auto* const instance = new CpuPlatform;
  return *instance;
}

}  // namespace headrace::cpu
