#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <barrier>
#include <bit>
#include <optional>
#include <thread>

#include "client.h"

namespace {

using namespace testing;

// The header renames functions to their current versions, so the name is expanded first.
#define QUOTE(name) #name
#define CU(name, ...)                                                               \
  EXPECT_EQ(reinterpret_cast<decltype(&(name))>(                                    \
                dlsym(dlopen("libcuda.so.1", RTLD_NOW), QUOTE(name)))(__VA_ARGS__), \
            CUDA_SUCCESS)

std::optional<Ort::Session> static_session;

class Gpu : public Test {
 protected:
  void SetUp() override {
    if (Ort::GetAvailableProviders().front() != "CUDAExecutionProvider") GTEST_SKIP() << "no GPU";
    CUcontext context = nullptr;
    CU(cuDevicePrimaryCtxRetain, &context, 0);
    CU(cuCtxSetCurrent, context);
    CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    CU(cuMemAlloc, &x, 64);
    CU(cuMemAlloc, &y, 64);
  }

  static Ort::Value on_gpu(CUdeviceptr address) {
    const Ort::MemoryInfo memory("Cuda", OrtDeviceAllocator, 0, OrtMemTypeDefault);
    const std::array<int64_t, 2> shape{1, 2};
    return Ort::Value::CreateTensor(memory, reinterpret_cast<float*>(address), 2, shape.data(), 2);
  }

  void fill_x(float value) const {
    CU(cuMemsetD32Async, x, std::bit_cast<unsigned>(value), 2, stream);
  }

  std::array<float, 2> read(CUdeviceptr address) const {
    std::array<float, 2> values{};
    CU(cuMemcpyDtoHAsync, values.data(), address, sizeof values, stream);
    CU(cuStreamSynchronize, stream);
    return values;
  }

  Ort::Session load(const char* model = "affine.onnx") {
    OrtCUDAProviderOptions cuda;
    cuda.has_user_compute_stream = 1;
    cuda.user_compute_stream = stream;
    options.AppendExecutionProvider_CUDA(cuda);
    return {environment(), model, options};
  }

  Ort::SessionOptions options;
  CUstream stream = nullptr;
  CUdeviceptr x = 0, y = 0;
};

TEST_F(Gpu, WorkIsOrderedOnTheCallersStreamWithNoWait) {
  Ort::Session session = load();
  Ort::IoBinding binding(session);
  binding.BindInput("x", on_gpu(x));
  binding.BindOutput("y", on_gpu(y));
  Ort::RunOptions no_wait;
  no_wait.AddConfigEntry("disable_synchronize_execution_providers", "1");
  for (int i = 0; i < 12; ++i) session.Run({}, binding);

  void* flag = nullptr;
  CU(cuMemHostAlloc, &flag, 4, CU_MEMHOSTALLOC_DEVICEMAP);
  *static_cast<volatile int*>(flag) = 0;
  CU(cuStreamWaitValue32, stream, reinterpret_cast<CUdeviceptr>(flag), 1, CU_STREAM_WAIT_VALUE_EQ);
  fill_x(5);
  alarm(20);  // A run that waited would never return.
  session.Run(no_wait, binding);
  alarm(0);
  *static_cast<volatile int*>(flag) = 1;
  EXPECT_THAT(read(y), ElementsAre(20, 25));
}

TEST_F(Gpu, ABindingRunsUnderTheCallersCapture) {
  Ort::Session session = load();
  Ort::IoBinding binding(session);
  binding.BindInput("x", on_gpu(x));
  binding.BindOutput("y", on_gpu(y));
  session.Run({}, binding);
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  CU(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  session.Run({}, binding);
  CU(cuStreamEndCapture, stream, &graph);
  CU(cuGraphInstantiate, &executable, graph, 0);
  for (const float value : {1.0F, 2.0F}) {
    fill_x(value);
    CU(cuGraphLaunch, executable, stream);
    EXPECT_THAT(read(y), ElementsAre(10 + 2 * value, 10 + 3 * value));
  }
  CU(cuGraphExecDestroy, executable);
  CU(cuGraphDestroy, graph);
}

TEST_F(Gpu, OutputsKeepTheirAddressesUnderEnableCudaGraph) {
  Ort::CUDAProviderOptions cuda;
  cuda.Update({{"enable_cuda_graph", "1"}});
  cuda.UpdateWithValue("user_compute_stream", stream);
  EXPECT_EQ(cuda.GetOptionByName("user_compute_stream"), stream);
  EXPECT_THAT([&] { cuda.Update({{"use_tf23", "0"}}); },
              fails_with(ORT_INVALID_ARGUMENT, "use_tf23"));
  options.AppendExecutionProvider_CUDA_V2(*cuda);
  Ort::Session session(environment(), "affine.onnx", options);
  Ort::IoBinding binding(session);
  binding.BindInput("x", on_gpu(x));
  binding.BindOutput("y", Ort::MemoryInfo("Cuda", OrtArenaAllocator, 0, OrtMemTypeDefault));
  session.Run({}, binding);
  const Ort::Value first = std::move(binding.GetOutputValues().at(0));
  for (const float value : {1.0F, 2.0F, 3.0F}) {
    fill_x(value);
    session.Run({}, binding);
    EXPECT_THAT(read(reinterpret_cast<CUdeviceptr>(first.GetTensorRawData())),
                ElementsAre(10 + 2 * value, 10 + 3 * value));
  }
}

TEST_F(Gpu, AllocatorsGiveDeviceAndPinnedMemory) {
  Ort::Session session = load();
  Ort::Allocator device(session, Ort::MemoryInfo("Cuda", OrtArenaAllocator, 0, OrtMemTypeDefault));
  Ort::Allocator pinned(session,
                        Ort::MemoryInfo("CudaPinned", OrtDeviceAllocator, 0, OrtMemTypeCPUOutput));
  const Ort::MemoryAllocation block = device.GetAllocation(8);
  x = reinterpret_cast<CUdeviceptr>(const_cast<Ort::MemoryAllocation&>(block).get());
  fill_x(1);
  const std::array<int64_t, 2> shape{1, 2};
  Ort::Value input = on_gpu(x), output = Ort::Value::CreateTensor<float>(pinned, shape.data(), 2);
  const char *x_name = "x", *y_name = "y";
  session.Run({}, &x_name, &input, 1, &y_name, &output, 1);
  EXPECT_THAT(elements(output), ElementsAre(12, 13));
}

TEST_F(Gpu, TheOptionsOfRelease7AreReadNoFurtherThanTheyGo) {
  constexpr size_t kPage = 4096, kCudaBytes = 40, kTensorRtBytes = 16;
  auto* page = static_cast<char*>(
      mmap(nullptr, 2 * kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(mprotect(page + kPage, kPage, PROT_NONE), 0);
  const OrtApi& old = *OrtGetApiBase()->GetApi(7);
  Ort::ThrowOnError(old.SessionOptionsAppendExecutionProvider_TensorRT(
      options, reinterpret_cast<OrtTensorRTProviderOptions*>(page + kPage - kTensorRtBytes)));
  Ort::ThrowOnError(old.SessionOptionsAppendExecutionProvider_CUDA(
      options, reinterpret_cast<OrtCUDAProviderOptions*>(page + kPage - kCudaBytes)));
  Ort::Session session(environment(), "affine.onnx", options);
  fill_x(1);
  read(x);
  EXPECT_THAT(elements(run(session, on_gpu(x))), ElementsAre(12, 13));
}

TEST_F(Gpu, AStaticSessionOutlivesMain) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto scenario = [this] {
    static_session = load();
    std::exit(elements(run(*static_session, tensor<float>({1, 2}, {1, 2}))).at(1) == 16 ? 0 : 1);
  };
  EXPECT_EXIT(scenario(), ExitedWithCode(0), IsEmpty());
}

TEST_F(Gpu, SixteenModelsAreCreatedAtOnce) {
  options.AppendExecutionProvider_CUDA(OrtCUDAProviderOptions());
  std::barrier start(16);
  std::vector<std::jthread> threads;
  threads.reserve(16);
  for (int i = 0; i < 16; ++i) {
    threads.emplace_back([&, value = static_cast<float>(i)] {
      start.arrive_and_wait();
      Ort::Session session(environment(), "affine.onnx", options);
      EXPECT_THAT(elements(run(session, tensor<float>({1, 2}, {value, 0}))),
                  ElementsAre(10 + 2 * value, 10));
    });
  }
}

TEST_F(Gpu, ACustomOperatorGetsItsHostInputComplete) {
  options.RegisterCustomOpsLibrary("./ort_operators.so");
  Ort::Session session = load("tail.onnx");  // It skips as many elements as the largest says.
  for (int round = 0; round < 10; ++round) {
    EXPECT_THAT(elements(run(session, tensor<float>({3}, {2, 0, 1}))), ElementsAre(-1));
    EXPECT_THAT(elements(run(session, tensor<float>({3}, {0, 1, 0.5}))), ElementsAre(-1, -0.5));
  }
}

TEST_F(Gpu, AnOperatorForTheCpuRunsBesideIt) {
  options.RegisterCustomOpsLibrary("./ort_operators.so");
  Ort::Session session = load("scale.onnx");
  EXPECT_THAT(elements(run(session, tensor<float>({2}, {1, 2}))), ElementsAre(7, 14));
}

}  // namespace
