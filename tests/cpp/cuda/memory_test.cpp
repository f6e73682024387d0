#include <barrier>

#include "cuda/caller.h"

namespace headrace::test {
namespace {

using testing::AllOf;
using testing::Ge;
using testing::Le;

constexpr size_t kMiB = size_t{1} << 20;

class GpuMemory : public OnGpu {
 protected:
  void expect_right(const Session& session, int64_t rows) const {
    const Tensor x = chain.input(rows);
    EXPECT_EQ(values_of(session.run({{"x", x}}).at(0)), chain.expected(x));
  }

  size_t weight_bytes() const { return sizeof(float) * chain.width * chain.width * chain.depth; }

  Chain chain{.width = 1024, .depth = 4};
};

// These measure the whole GPU, so nothing else may be using it.
using QuietGpu = GpuMemory;

TEST_F(QuietGpu, AModelHoldsItsWeightsAndArenaAndReturnsThemAll) {
  chain = {.width = 2048, .depth = 24};
  const NamedTensors inputs{{"x", copy_to(chain.input(8192), kGpu)}};
  const RunOptions options{
      .output_buffers = {{"y", allocate(kGpu, DType::f32, inputs.at("x").shape())}}};
  const ModelWriter model = chain.model();
  const auto load_and_run = [&] {
    Session session = model.load({.device = kGpu});
    for (int i = 0; i < 12; ++i) session.run(inputs, options);
    return session;
  };
  load_and_run();  // Kernels stay loaded.
  const size_t free = free_gpu_bytes();
  {
    const Session session = load_and_run();
    const size_t needed = weight_bytes() + session.inspect({{"x", {8192, 2048}}}).scratch_bytes;
    EXPECT_THAT(session.memory().total(), AllOf(Ge(needed), Le(needed + needed / 10)));
    EXPECT_THAT(free - free_gpu_bytes(), AllOf(Ge(needed - 32 * kMiB), Le(needed + needed / 10)));
    session.release_memory();
    EXPECT_LE(free - free_gpu_bytes(), weight_bytes() + weight_bytes() / 10);
    session.run(inputs, {.output_device = kGpu});
  }
  EXPECT_GE(free_gpu_bytes(), free);
}

TEST_F(GpuMemory, EightCallersShareOneCopyOfTheWeights) {
  const Session session = chain.model().load({.device = kGpu});
  std::barrier start(8);
  {
    std::vector<std::jthread> callers;
    callers.reserve(8);
    for (int i = 0; i < 8; ++i) {
      callers.emplace_back([&, i] {
        start.arrive_and_wait();
        for (int call = 0; call < 20; ++call) expect_right(session, 1 + i * 40 + call);
      });
    }
  }
  EXPECT_THAT(session.memory().weights, AllOf(Ge(weight_bytes()), Le(weight_bytes() + 4096)));
}

TEST_F(GpuMemory, TheArenaShrinksOnceLargeCallsStop) {
  const Session session = chain.model().load({.device = kGpu});
  expect_right(session, 8);
  const size_t small = session.memory().arenas;
  expect_right(session, 2000);
  EXPECT_GT(session.memory().arenas, 100 * small);
  for (int i = 0; i < 100; ++i) expect_right(session, 8);
  EXPECT_EQ(session.memory().arenas, small);
}

TEST_F(GpuMemory, TheLimitIsKeptAndASmallerCallSurvivesIt) {
  const size_t limit = weight_bytes() + 20 * kMiB;
  const Session session = chain.model().load({.device = kGpu, .gpu_mem_limit = limit});
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT([&] { expect_right(session, 4000); },
                fails_with(ErrorKind::out_of_memory, "gpu_mem_limit is " + std::to_string(limit)));
    for (const int64_t rows : {10, 1250, 300}) {
      expect_right(session, rows);
      session.run({{"x", chain.input(rows)}}, {.output_device = kGpu});
      EXPECT_LE(session.memory().total(), limit);
    }
  }
}

TEST_F(GpuMemory, WeightsOverTheLimitAreRefused) {
  EXPECT_THAT([&] { expect_right(chain.model().load({.device = kGpu, .gpu_mem_limit = kMiB}), 1); },
              fails_with(ErrorKind::out_of_memory, "gpu_mem_limit"));
}

TEST_F(GpuMemory, QueuedRunsReuseTheOutputsThatWereDropped) {
  const Session session = chain.model().load({.device = kGpu});
  const NamedTensors inputs{{"x", copy_to(chain.input(1024), kGpu)}};
  for (int i = 0; i < 200; ++i) session.enqueue(inputs, {.output_device = kGpu});
  EXPECT_EQ(session.memory().outputs, inputs.at("x").byte_count());
}

TEST_F(GpuMemory, AnAddressInTheWrongMemoryIsRefused) {
  const Session session = chain.model().load({.device = kGpu});
  const Tensor host = chain.input(2), device = copy_to(host, kGpu);
  for (const Tensor& wrong : {Tensor(DType::f32, host.shape(), host.data(), kGpu),
                              Tensor(DType::f32, host.shape(), device.data(), Device::cpu())}) {
    EXPECT_THAT([&] { session.run({{"x", wrong}}); },
                fails_with(ErrorKind::invalid_argument, "not memory of that device"));
  }
  EXPECT_EQ(device_problem(kGpu), "");
  expect_right(session, 2);
}

TEST_F(GpuMemory, AGpuThatIsNotThereIsNamed) {
  EXPECT_THAT([&] { chain.model().load({.device = Device::cuda(99)}); },
              fails_with(ErrorKind::device, "there is no GPU 99"));
}

TEST_F(GpuMemory, APoisonedContextIsReportedAndExitsCleanly) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto scenario = [&] {
    bool is_reported = false;
    {
      const Session session = lookup_model().load({.device = kGpu});
      const NamedTensors inputs{{"ids", vector_of<int64_t>(DType::i64, {1})}};
      session.run(inputs);
      poison_context();
      const std::function<void()> run = [&] { session.run(inputs); };
      is_reported = !device_problem(kGpu).empty() &&
                    testing::Matches(fails_with(ErrorKind::device, "CUDA_ERROR"))(run);
    }
    std::exit(is_reported ? 0 : 1);
  };
  EXPECT_EXIT(scenario(), testing::ExitedWithCode(0), testing::IsEmpty());
}

}  // namespace
}  // namespace headrace::test
