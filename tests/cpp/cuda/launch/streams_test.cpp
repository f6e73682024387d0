#include <chrono>
#include <future>

#include "cuda/caller.h"

namespace headrace::test {
namespace {

using namespace std::chrono_literals;

class Streams : public OnGpu {
 protected:
  Session load(std::optional<Stream> stream = std::nullopt) const {
    return chain.model().load({.device = kGpu, .stream = stream});
  }

  /// Calls until nothing is left to compile, allocate or build.
  static void warm_up(const Session& session, const NamedTensors& inputs,
                      const RunOptions& options) {
    for (int i = 0; i < 12; ++i) session.enqueue(inputs, options).wait();
  }

  Chain chain;
};

class EachStream : public Streams, public testing::WithParamInterface<std::string> {
 protected:
  CUstream stream() {
    if (GetParam() == "null") return nullptr;
    if (GetParam() == "legacy") return CU_STREAM_LEGACY;
    if (GetParam() == "per_thread") return CU_STREAM_PER_THREAD;
    if (!own_)
      own_ = make_stream(GetParam() == "blocking" ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING);
    return own_.get();
  }

 private:
  cuda::Owned<CUstream> own_;
};

TEST_P(EachStream, ARunIsOrderedAmongItsWorkWithNoHostWait) {
  for (const bool per_model : {false, true}) {
    const Session session = per_model ? load(stream()) : load();
    const Tensor source = copy_to(chain.input(40, 1), kGpu), x = copy_to(chain.input(40), kGpu);
    const Tensor result = allocate(kGpu, DType::f32, x.shape());
    RunOptions options{.output_device = kGpu};
    if (!per_model) options.stream = stream();
    warm_up(session, {{"x", x}}, options);

    const Barrier barrier(stream());
    enqueue_copy(source, x, stream());
    const EnqueuedRun run = session.enqueue({{"x", x}}, options);
    enqueue_copy(run.outputs().at(0), result, stream());
    EXPECT_FALSE(run.is_done());
    EXPECT_TRUE(barrier.is_closed());
    barrier.open();
    synchronize(stream());
    EXPECT_TRUE(run.is_done());
    EXPECT_EQ(values_of(result), chain.expected(source));
  }
}

TEST_P(EachStream, HostTensorsPassFromCallToCallWithNoHostWait) {
  const Session session = load(stream());
  const Tensor x = chain.input(9000);
  const auto twice = [&] {
    return session.enqueue({{"x", session.enqueue({{"x", x}}).outputs().at(0)}});
  };
  for (int i = 0; i < 2; ++i) {  // The second time finds its pinned blocks and graphs.
    warm_up(session, {{"x", x}}, {});
    const Barrier barrier(stream());
    const EnqueuedRun run = twice();
    EXPECT_TRUE(barrier.is_closed());
    barrier.open();
    synchronize(stream());
    const Tensor once = vector_of(DType::f32, chain.expected(x));
    EXPECT_EQ(values_of(run.outputs().at(0)), chain.expected(once));
  }
}

TEST_P(EachStream, AWaitingRunComesAfterItsWork) {
  const Session session = load();
  const Tensor source = copy_to(chain.input(40, 1), kGpu);
  const Tensor x = allocate_pinned(DType::f32, source.shape());
  session.run({{"x", x}});
  const Barrier barrier(stream());
  enqueue_copy(source, x, stream());
  const std::jthread opener([&] { std::this_thread::sleep_for(50ms), barrier.open(); });
  const Tensor y = session.run({{"x", x}}, {.stream = stream()}).at(0);
  EXPECT_EQ(values_of(y), chain.expected(source));
}

INSTANTIATE_TEST_SUITE_P(Cuda, EachStream,
                         testing::Values("blocking", "non_blocking", "null", "legacy",
                                         "per_thread"),
                         [](const auto& test) { return test.param; });

TEST_F(Streams, WithNoneGivenDeviceInputsWaitForTheDefaultStream) {
  const Session session = load();
  const Tensor source = copy_to(chain.input(40, 1), kGpu), x = copy_to(chain.input(40), kGpu);
  session.run({{"x", x}});
  const Barrier barrier(CU_STREAM_LEGACY);
  enqueue_copy(source, x, CU_STREAM_LEGACY);
  session.run({{"x", chain.input(40)}});
  EXPECT_TRUE(barrier.is_closed()) << "host tensors need not wait";
  const std::jthread opener([&] { std::this_thread::sleep_for(50ms), barrier.open(); });
  EXPECT_EQ(values_of(session.run({{"x", x}}).at(0)), chain.expected(chain.input(40, 1)));
}

TEST_F(Streams, APageableInputIsReadAtOnceBesideOneThatIsAwaited) {
  const Session session = ModelWriter()
                              .input("total", DType::f32, {"1"})
                              .input("next", DType::f32, {"1"})
                              .node("Add", {"total", "next"}, {"y"})
                              .output("y", DType::f32, {"1"})
                              .load({.device = kGpu});
  NamedTensors inputs{{"total", vector_of<float>(DType::f32, {0})},
                      {"next", Tensor(DType::f32, {1})}};
  warm_up(session, inputs, {});
  const Barrier barrier(nullptr);
  for (const float next : {1.0F, 10.0F, 100.0F}) {
    inputs["next"].elements<float>()[0] = next;
    inputs["total"] = session.enqueue(inputs).outputs().at(0);
  }
  barrier.open();
  synchronize(nullptr);
  EXPECT_EQ(inputs["total"].elements<float>()[0], 111);
}

TEST_F(Streams, OneOfAnotherContextIsRefused) {
  const Session session = load();
  CUcontext other = nullptr;
  CUctxCreateParams parameters{};
  must(api().cuCtxCreate(&other, &parameters, 0, 0));
  {
    const auto foreign = make_stream();
    const auto refused = fails_with(ErrorKind::invalid_argument, "another GPU or context");
    EXPECT_THAT([&] { load(foreign.get()); }, refused);
    EXPECT_THAT([&] { session.run({{"x", chain.input(2)}}, {.stream = foreign.get()}); }, refused);
    EXPECT_EQ(values_of(session.run({{"x", chain.input(2)}}).at(0)),
              chain.expected(chain.input(2)));
  }
  must(api().cuCtxDestroy(other));
}

TEST_F(Streams, ACallThatIsHeldUpDelaysNoOther) {
  const Session session = load();
  const auto held = make_stream();
  const NamedTensors inputs{{"x", copy_to(chain.input(40), kGpu)}};
  warm_up(session, inputs, {.output_device = kGpu, .stream = held.get()});
  const Barrier barrier(held.get());
  const EnqueuedRun run = session.enqueue(inputs, {.output_device = kGpu, .stream = held.get()});
  const Tensor x = chain.input(40, 3);
  EXPECT_EQ(values_of(session.run({{"x", x}}).at(0)), chain.expected(x));
  EXPECT_TRUE(barrier.is_closed());
  barrier.open();
  run.wait();
  EXPECT_EQ(values_of(run.outputs().at(0)), chain.expected(inputs.at("x")));
}

TEST_F(Streams, AnotherStreamCanBeMadeToWait) {
  const Session session = load();
  const auto first = make_stream(), second = make_stream();
  const Tensor x = copy_to(chain.input(40, 1), kGpu),
               result = allocate(kGpu, DType::f32, x.shape());
  const RunOptions options{.output_device = kGpu, .stream = first.get()};
  warm_up(session, {{"x", copy_to(chain.input(40), kGpu)}}, options);
  const Barrier barrier(first.get());
  const EnqueuedRun run = session.enqueue({{"x", x}}, options);
  run.order_before(second.get());
  enqueue_copy(run.outputs().at(0), result, second.get());
  EXPECT_EQ(api().cuStreamQuery(second.get()), CUDA_ERROR_NOT_READY);
  barrier.open();
  synchronize(second.get());
  EXPECT_EQ(values_of(result), chain.expected(x));
}

TEST_F(Streams, RunsQueuedOnManyStreamsKeepTheirOwnAnswers) {
  chain = {.width = 512, .depth = 6, .towers = 2};
  const Session session = load();
  std::vector<cuda::Owned<CUstream>> streams(20);
  for (auto& stream : streams) stream = make_stream();
  std::vector<std::pair<Tensor, EnqueuedRun>> runs;
  for (int i = 0; i < 200; ++i) {
    const Tensor x = chain.input(1 + i * 37 % 300, i);
    const RunOptions options{.output_device = i % 3 == 0 ? Device::cpu() : kGpu,
                             .stream = streams[i % streams.size()].get()};
    runs.emplace_back(x, session.enqueue({{"x", x}}, options));
  }
  streams.clear();
  for (const auto& [x, run] : runs) {
    run.wait();
    EXPECT_EQ(values_of(run.outputs().at(0)), chain.expected(x));
  }
}

TEST_F(Streams, ADroppedOutputIsNotReusedWhileItsStreamReadsIt) {
  const Session session = load();
  const auto stream = make_stream();
  const Tensor x = chain.input(40, 1), result = allocate(kGpu, DType::f32, x.shape());
  session.run({{"x", x}});
  std::optional<Tensor> y =
      session.run({{"x", x}}, {.output_device = kGpu, .stream = stream.get()}).at(0);
  const Barrier barrier(stream.get());
  enqueue_copy(*y, result, stream.get());
  y.reset();
  const Tensor other = session.run({{"x", chain.input(40, 2)}}, {.output_device = kGpu}).at(0);
  barrier.open();
  synchronize(stream.get());
  EXPECT_EQ(values_of(result), chain.expected(x));
}

TEST_F(Streams, RunAsyncRefusesThePerThreadStream) {
  EXPECT_THAT([&] { load().run_async({}, {.stream = CU_STREAM_PER_THREAD}); },
              fails_with(ErrorKind::invalid_argument, "per-thread"));
}

TEST_F(Streams, BranchesRunOnSeveralLanesWithTheSameResult) {
  chain = {.depth = 8, .towers = 4};
  for (const bool lanes : {true, false}) {
    const Session session = chain.model().load({.device = kGpu, .lanes = lanes});
    for (int i = 0; i < 30; ++i) {
      const Tensor x = chain.input(16 + i % 2, i);
      EXPECT_EQ(values_of(session.run({{"x", x}}).at(0)), chain.expected(x));
    }
    const auto profile = std::make_shared<Profile>();
    session.run({{"x", chain.input(16)}}, {.profile = profile});
    const std::vector<Profile::Step> steps = profile->calls().at(0).steps;
    const auto overlaps_the_next = [](const Profile::Step& a, const Profile::Step& b) {
      return a.lane != b.lane && b.start < a.start + a.duration;
    };
    EXPECT_EQ(std::ranges::adjacent_find(steps, overlaps_the_next) != steps.end(), lanes);
  }
}

}  // namespace
}  // namespace headrace::test
