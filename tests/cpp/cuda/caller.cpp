#include "cuda/caller.h"

#include <array>
#include <chrono>

#include "base/os/names.h"
#include "support/runner.h"

namespace headrace::test {

CallerApi::CallerApi(const cuda::Library& library) : Driver(cuda::driver()) {
  HEADRACE_CALLER_FUNCTIONS(HEADRACE_BIND_FUNCTION)
}

const CallerApi& api() {
  static const CallerApi functions(
      cuda::Library::find(std::array<std::string, 1>{os::kNames.cuda_driver}).value());
  return functions;
}

void must(CUresult result) { cuda::check(result, "do the test's own work"); }

cuda::Owned<CUstream> make_stream(unsigned flags) {
  CUstream stream = nullptr;
  must(api().cuStreamCreate(&stream, flags));
  return {stream, api().cuStreamDestroy};
}

void enqueue_copy(const Tensor& source, const Tensor& target, CUstream stream) {
  must(api().cuMemcpyAsync(cuda::device_pointer(target.data()), cuda::device_pointer(source.data()),
                           source.byte_count(), stream));
}

void synchronize(CUstream stream) { must(api().cuStreamSynchronize(stream)); }

size_t free_gpu_bytes() {
  size_t free = 0, total = 0;
  must(api().cuMemGetInfo(&free, &total));
  return free;
}

void poison_context() {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  must(api().cuModuleLoadData(
      &module, ".version 7.0\n.target sm_75\n.address_size 64\n.entry fault() { trap; }"));
  must(api().cuModuleGetFunction(&function, module, "fault"));
  must(api().cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
  api().cuCtxSynchronize();
}

Barrier::Barrier(CUstream stream) : stream_(stream) {
  flag() = 0;
  must(api().cuStreamWaitValue32(stream, cuda::device_pointer(word_.data()), 1,
                                 CU_STREAM_WAIT_VALUE_EQ));
  watchdog_ = std::jthread([this] {
    for (int i = 0; i < 5000 && is_closed(); ++i)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    open();
  });
}

Barrier::~Barrier() {
  open();
  watchdog_.join();
  api().cuStreamSynchronize(stream_);
}

CapturedGraph::CapturedGraph(CUstream stream, const std::function<void()>& work,
                             CUstreamCaptureMode mode)
    : stream_(stream) {
  must(api().cuStreamBeginCapture(stream, mode));
  EXPECT_NO_THROW(work());
  CUgraph graph = nullptr;
  must(api().cuStreamEndCapture(stream, &graph));
  const cuda::Owned<CUgraph> owned(graph, api().cuGraphDestroy);
  must(api().cuGraphGetNodes(graph, nullptr, &node_count_));
  CUgraphExec executable = nullptr;
  must(api().cuGraphInstantiate(&executable, graph, 0));
  executable_ = {executable, api().cuGraphExecDestroy};
}

void CapturedGraph::replay() const {
  must(api().cuGraphLaunch(executable_.get(), stream_));
  synchronize(stream_);
}

void OnGpu::SetUp() {
  if (const std::string why = missing_device(BackendKind::cuda_tf32); !why.empty())
    GTEST_SKIP() << why;
  must(api().cuCtxSetCurrent(cuda::Gpu::at(0).context()));
}

}  // namespace headrace::test
