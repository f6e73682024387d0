// What a program that embeds headrace does with CUDA itself.
#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "cuda/driver/gpu.h"
#include "support/models.h"

namespace headrace::test {

// clang-format off
#define HEADRACE_CALLER_FUNCTIONS(X) \
  X(cuCtxSetCurrent) X(cuCtxCreate) X(cuCtxDestroy) X(cuMemGetInfo) \
  X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuStreamWaitValue32) X(cuGraphGetNodes) \
  X(cuLaunchKernel)
// clang-format on

struct CallerApi : cuda::Driver {
  HEADRACE_CALLER_FUNCTIONS(HEADRACE_DECLARE_FUNCTION)

  explicit CallerApi(const cuda::Library& library);
};

const CallerApi& api();

/// Throws unless the call has succeeded.
void must(CUresult result);

cuda::Owned<CUstream> make_stream(unsigned flags = CU_STREAM_NON_BLOCKING);
void enqueue_copy(const Tensor& source, const Tensor& target, CUstream stream);
size_t free_gpu_bytes();
void synchronize(CUstream stream);

/// Runs a kernel that faults, after which the process cannot use the GPU.
void poison_context();

/// Holds up all later work on a stream until it is opened, which it does by itself after a while
/// so that a test fails rather than hangs.
class Barrier {
 public:
  explicit Barrier(CUstream stream);
  Barrier(const Barrier&) = delete;
  Barrier& operator=(const Barrier&) = delete;
  ~Barrier();

  bool is_closed() const { return flag().load() == 0; }
  void open() const { flag() = 1; }

 private:
  std::atomic_ref<uint32_t> flag() const { return std::atomic_ref(word_.elements<uint32_t>()[0]); }

  CUstream stream_;
  Tensor word_ = allocate_pinned(DType::u32, {1});
  std::jthread watchdog_;
};

/// What `work` enqueues on a stream.
class CapturedGraph {
 public:
  CapturedGraph(CUstream stream, const std::function<void()>& work,
                CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL);

  /// Launches the graph and waits.
  void replay() const;
  size_t node_count() const { return node_count_; }

 private:
  CUstream stream_;
  size_t node_count_ = 0;
  cuda::Owned<CUgraphExec> executable_;
};

/// Skips without a GPU, and otherwise makes its primary context current.
class OnGpu : public testing::Test {
 protected:
  void SetUp() override;

  static constexpr Device kGpu = Device::cuda();
};

}  // namespace headrace::test
