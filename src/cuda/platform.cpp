#include "cuda/platform.h"

#include <nvtx3/nvToolsExt.h>

#include <utility>

#include "base/fail.h"
#include "cuda/availability.h"
#include "cuda/backend.h"
#include "cuda/driver/streams.h"
#include "cuda/memory/tensors.h"
#include "gpu/tensors.h"

namespace headrace::cuda {
namespace {

class CudaPlatform final : public plan::Platform {
 public:
  void describe(SystemInfo& info) const override { describe_system(info); }

  bool may_be_default() const override { return find_problem().empty(); }

  std::string why_passed_over() const override {
    return is_meant_to_have_gpu() ? find_problem() : "";
  }

  void check_health(int index) const override { usable_gpu(index).check_health(); }

  std::unique_ptr<plan::Backend> make_backend(int index,
                                              const SessionOptions& options) const override {
    return cuda::make_backend(index, options);
  }

  Tensor allocate(int index, DType dtype, std::vector<int64_t> shape) const override {
    return gpu::allocate_tensor(Gpu::at(index), dtype, std::move(shape));
  }

  Tensor allocate_pinned(int index, DType dtype, std::vector<int64_t> shape) const override {
    return allocate_pinned_tensor(Gpu::at(index), dtype, std::move(shape));
  }

  Tensor open_shared_memory(int index, std::span<const std::byte> handle,
                            size_t bytes) const override {
    return open_shared_tensor(index, handle, bytes);
  }

  void synchronize(int index, std::optional<Stream> stream) const override {
    const Gpu::Scope scope(Gpu::at(index));
    const CUresult result =
        stream ? driver().cuStreamSynchronize(*stream) : driver().cuCtxSynchronize();
    check(result, "finish the work");
  }

  void copy(const Tensor& source, const Tensor& target) const override {
    copy_tensor(source, target);
  }

  void require_usable_elsewhere(int index, Stream stream) const override {
    const Gpu& gpu = Gpu::at(index);
    const Gpu::Scope scope(gpu);
    if (stream == CU_STREAM_PER_THREAD || inspect_stream(gpu, stream).captured_graph != nullptr) {
      fail(ErrorKind::invalid_argument,
           "run_async works on another thread, so it cannot use the per-thread stream or one that "
           "is being captured; call enqueue");
    }
  }

  void begin_trace_range(const char* name) const override {
    // Left to the first range, NVTX would start with a data race.
    [[maybe_unused]] static const bool is_started = [] {
      nvtxInitialize(nullptr);
      return true;
    }();
    nvtxRangePushA(name);
  }

  void end_trace_range() const override { nvtxRangePop(); }
};

}  // namespace

const plan::Platform& platform() {
  static const auto* const instance = new CudaPlatform;
  return *instance;
}

}  // namespace headrace::cuda
