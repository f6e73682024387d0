#include <chrono>

#include "cuda/caller.h"

namespace headrace::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

class Capture : public OnGpu {
 protected:
  void SetUp() override {
    OnGpu::SetUp();
    if (IsSkipped()) return;
    own_ = make_stream();
    stream = own_.get();
    session = chain.model().load({.device = kGpu});
    session->prepare({{"x", {kRows, chain.width}}});
    x = copy_to(chain.input(kRows), kGpu);
    on_gpu = {.output_device = kGpu, .stream = stream};
  }

  void expect_replays_follow_the_input(const CapturedGraph& graph, const Tensor& y) const {
    for (int seed = 1; seed <= 3; ++seed) {
      copy(chain.input(kRows, seed), x);
      graph.replay();
      EXPECT_EQ(values_of(y), chain.expected(x));
    }
  }

  /// The refusal must leave a valid capture with nothing in it.
  void expect_refused(const std::function<void()>& call, const std::string& message) const {
    const CapturedGraph graph(
        stream, [&] { EXPECT_THAT(call, fails_with(ErrorKind::invalid_argument, message)); });
    EXPECT_EQ(graph.node_count(), 0);
  }

  static constexpr int64_t kRows = 40;
  const Chain chain{.towers = 2};
  std::optional<Session> session;
  CUstream stream = nullptr;
  RunOptions on_gpu;
  Tensor x;

 private:
  cuda::Owned<CUstream> own_;
};

TEST_F(Capture, ARunReplaysWithNewDataInEachMode) {
  for (const auto mode : {CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
                          CU_STREAM_CAPTURE_MODE_RELAXED}) {
    Tensor y;
    const CapturedGraph graph(stream, [&] { y = session->run({{"x", x}}, on_gpu).at(0); }, mode);
    expect_replays_follow_the_input(graph, y);
  }
}

TEST_F(Capture, BlockingAndPerThreadStreamsWorkToo) {
  const auto blocking = make_stream(CU_STREAM_DEFAULT);
  for (CUstream captured : {blocking.get(), CU_STREAM_PER_THREAD}) {
    const Tensor y = allocate(kGpu, DType::f32, x.shape());
    const CapturedGraph graph(captured, [&] {
      session->run({{"x", x}}, {.output_buffers = {{"y", y}}, .stream = captured});
    });
    expect_replays_follow_the_input(graph, y);
  }
}

TEST_F(Capture, HostTensorsAreReadAndWrittenOnEachReplay) {
  for (const Tensor& host :
       {Tensor(DType::f32, x.shape()), allocate_pinned(DType::f32, x.shape())}) {
    x = host;
    Tensor y;
    const CapturedGraph graph(stream,
                              [&] { y = session->run({{"x", x}}, {.stream = stream}).at(0); });
    expect_replays_follow_the_input(graph, y);
  }
}

TEST_F(Capture, TheGraphKeepsAllItNeedsAliveAndNoOtherCallDisturbsIt) {
  const Tensor y = allocate(kGpu, DType::f32, x.shape());
  const CapturedGraph graph(
      stream, [&] { enqueue_copy(session->run({{"x", x}}, on_gpu).at(0), y, stream); });
  const Tensor later = session->run({{"x", chain.input(kRows, 9)}}, on_gpu).at(0);
  session->run({{"x", chain.input(5000)}});
  session->release_memory();
  expect_replays_follow_the_input(graph, y);
  EXPECT_EQ(values_of(later), chain.expected(chain.input(kRows, 9)));

  session.reset();
  const Chain other{.depth = 5, .towers = 3};
  const Session usurper = other.model().load({.device = kGpu});
  usurper.run({{"x", other.input(kRows)}});
  expect_replays_follow_the_input(graph, y);
}

TEST_F(Capture, DestroyingTheGraphGivesItsMemoryBack) {
  {
    const CapturedGraph graph(stream, [&] { session->run({{"x", x}}, on_gpu); });
    graph.replay();
    session->release_memory();
    EXPECT_GT(session->memory().arenas, 0);
  }
  for (int i = 0; i < 5000 && session->memory().total() > session->memory().weights; ++i)
    std::this_thread::sleep_for(1ms);
  EXPECT_EQ(session->memory().total(), session->memory().weights);
}

TEST_F(Capture, TheCallsOfOneCaptureShareAnArena) {
  Tensor y = x;
  const CapturedGraph graph(stream, [&] {
    for (int i = 0; i < 3; ++i) y = session->run({{"x", y}}, on_gpu).at(0);
  });
  graph.replay();
  Tensor expected = x;
  for (int i = 0; i < 3; ++i) expected = vector_of(DType::f32, chain.expected(expected));
  EXPECT_EQ(values_of(y), values_of(expected));
  EXPECT_LT(session->memory().arenas, 2 * session->inspect({{"x", x.shape()}}).scratch_bytes);
}

TEST_F(Capture, AnotherStreamOfTheCaptureCanBeMadeToWait) {
  const auto side = make_stream();
  const auto event = cuda::Gpu::at(0).make_event();
  const auto follow = [&](CUstream first, CUstream then) {
    must(api().cuEventRecord(event.get(), first));
    must(api().cuStreamWaitEvent(then, event.get(), 0));
  };
  const Tensor y = allocate(kGpu, DType::f32, x.shape());
  const CapturedGraph graph(stream, [&] {
    follow(stream, side.get());
    const EnqueuedRun run = session->enqueue({{"x", x}}, on_gpu);
    run.order_before(side.get());
    enqueue_copy(run.outputs().at(0), y, side.get());
    follow(side.get(), stream);
  });
  expect_replays_follow_the_input(graph, y);
}

TEST_F(Capture, NewShapesAreRefusedByName) {
  const NamedTensors inputs{{"x", copy_to(chain.input(7), kGpu)}};
  expect_refused([&] { session->run(inputs, on_gpu); }, "shapes are new (input 'x' is [7, 64])");
  session->run(inputs);
  Tensor y;
  CapturedGraph(stream, [&] { y = session->run(inputs, on_gpu).at(0); }).replay();
  EXPECT_EQ(values_of(y), chain.expected(inputs.at("x")));
}

TEST_F(Capture, MoreShapesThanTheCachesHoldStayReady) {
  for (int64_t rows = 100; rows < 200; ++rows) session->prepare({{"x", {rows, chain.width}}});
  Tensor y;
  const CapturedGraph graph(stream, [&] { y = session->run({{"x", x}}, on_gpu).at(0); });
  expect_replays_follow_the_input(graph, y);
}

TEST_F(Capture, ADataDependentShapeIsRefusedByName) {
  const Session finder = ModelWriter()
                             .input("x", DType::f32, {"n", "m"})
                             .node("NonZero", {"x"}, {"found"})
                             .output("found", DType::i64, {"2", "count"})
                             .load({.device = kGpu});
  finder.prepare({{"x", x.shape()}});
  expect_refused([&] { finder.run({{"x", x}}, on_gpu); }, "NonZero 'found'");
  finder.run({{"x", x}});
  expect_refused([&] { finder.run({{"x", x}}, on_gpu); }, "NonZero 'found'");
}

TEST_F(Capture, OtherRefusalsLeaveItValidToo) {
  on_gpu.output_buffers = {{"y", allocate(kGpu, DType::f32, {3})}};
  expect_refused([&] { session->run({{"x", x}}, on_gpu); }, "the buffer given for it");
  expect_refused([&] { session->run_async({{"x", x}}, {.stream = stream}); }, "being captured");
  expect_refused(
      [&] { session->run({{"x", x}}, {.stream = stream, .profile = std::make_shared<Profile>()}); },
      "cannot be profiled");
}

TEST_F(Capture, ABadIndexInAReplayIsReported) {
  const Session lookup = lookup_model().load({.device = kGpu});
  const Tensor ids = copy_to(vector_of<int64_t>(DType::i64, {1, 77}), kGpu);
  lookup.prepare({{"ids", {2}}});
  std::optional<EnqueuedRun> run;
  const CapturedGraph graph(stream, [&] { run = lookup.enqueue({{"ids", ids}}, on_gpu); });
  graph.replay();
  EXPECT_THAT([&] { run->wait(); }, fails_with(ErrorKind::invalid_argument, "index 77"));
  copy(vector_of<int64_t>(DType::i64, {1, 7}), ids);
  graph.replay();
  run->wait();
  EXPECT_THAT(values_of(run->outputs().at(0)), ElementsAre(10, 70));
}

TEST_F(Capture, AnotherThreadLoadsRunsAndDropsModelsMeanwhile) {
  const auto blocking = make_stream(CU_STREAM_DEFAULT);
  for (CUstream captured : {stream, blocking.get()}) {
    Tensor y;
    const CapturedGraph graph(captured, [&] {
      std::jthread([&] {
        const Chain other{.width = captured == stream ? 72 : 88};
        const Session guest = other.model().load({.device = kGpu});
        for (int i = 0; i < 12; ++i) {
          const Tensor half = guest.run({{"x", other.input(30)}}, {.output_device = kGpu}).at(0);
          EXPECT_EQ(values_of(guest.run({{"x", half}}).at(0)), other.expected(half));
        }
      }).join();
      y = session->run({{"x", x}}, {.output_device = kGpu, .stream = captured}).at(0);
    });
    expect_replays_follow_the_input(graph, y);
  }
}

}  // namespace
}  // namespace headrace::test
