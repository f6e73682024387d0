// Ways to run a model, on each device.
#include <chrono>
#include <climits>
#include <future>
#include <thread>

#include "support/data.h"
#include "support/models.h"

namespace headrace::test {
namespace {

using namespace std::chrono_literals;
using namespace testing;

class Running : public OnEachDevice {
 protected:
  Session load() const { return chain.model().load({.device = device()}); }

  Chain chain;
  Tensor x = chain.input(5);
  NamedTensors inputs{{"x", x}};
};

TEST_P(Running, AFutureGivesTheOutputs) {
  auto future = load().run_async(inputs);
  EXPECT_EQ(values_of(future.get().at(0)), chain.expected(x));
}

TEST_P(Running, LongModelsFollowSizesThatGrowAndJump) {
  for (const Chain long_chain : {Chain{.depth = 70}, Chain{.depth = 25, .towers = 3}}) {
    const Session session = long_chain.model().load({.device = device()});
    for (const int64_t rows : {9, 10, 11, 12, 13, 40, 14, 9, 0, 10, 33}) {
      const Tensor given = long_chain.input(rows, static_cast<int>(rows));
      EXPECT_EQ(values_of(session.run({{"x", given}}).at(0)), long_chain.expected(given));
    }
  }
}

TEST_P(Running, AGpuPlansAheadOfSizesThatGrowEvenly) {
  const Session session = load();
  for (const int64_t rows : {3, 5, 7}) session.run({{"x", chain.input(rows)}});
  EXPECT_EQ(session.statistics().plans_made, device() == Device::cpu() ? 3 : 4);
}

TEST_P(Running, AFutureGivesTheError) {
  EXPECT_THAT([&] { load().run_async({}).get(); }, fails_with(ErrorKind::invalid_argument, "'x'"));
}

TEST_P(Running, ACallbackMayDropTheSession) {
  auto session = std::make_unique<Session>(load());
  std::promise<void> submitted;
  const auto result = std::make_shared<std::promise<std::vector<float>>>();
  auto answer = result->get_future();
  session->run_async(inputs, {},
                     [&session, result, go = submitted.get_future().share()](
                         const std::vector<Tensor>& outputs, const std::exception_ptr& /*error*/) {
                       go.wait();
                       session.reset();
                       result->set_value(values_of(outputs.at(0)));
                     });
  submitted.set_value();
  EXPECT_EQ(answer.get(), chain.expected(x));
}

TEST_P(Running, ManyAsyncRunsKeepTheirOwnAnswers) {
  const Session session = load();
  std::vector<std::future<std::vector<Tensor>>> futures;
  futures.reserve(100);
  for (int i = 0; i < 100; ++i) futures.push_back(session.run_async({{"x", chain.input(i, i)}}));
  for (int i = 0; i < 100; ++i)
    EXPECT_EQ(values_of(futures[i].get().at(0)), chain.expected(chain.input(i, i)));
}

TEST_P(Running, AnEnqueuedRunOutlivesItsSessionAndInputs) {
  const EnqueuedRun run = load().enqueue({{"x", copy_to(x, device())}});
  run.wait();
  EXPECT_TRUE(run.is_done());
  EXPECT_EQ(values_of(run.outputs().at(0)), chain.expected(x));
}

TEST_P(Running, CancellingStopsALongRunEarlyAndTheNextWorks) {
  const bool is_software =
      device() == Device::vulkan() && system_info(device().kind).vulkan_devices.at(0).type ==
                                          SystemInfo::VulkanDevice::Type::software;
  const bool is_gpu = device() != Device::cpu() && !is_software;
  const int64_t rows_on_cpu = is_software ? 64 : 2048;
  chain = {.width = is_gpu ? 2048 : 256, .depth = 40};
  const Session session = chain.model().load({.device = device(), .use_tf32 = false});
  const NamedTensors large{{"x", copy_to(chain.input(is_gpu ? 16384 : rows_on_cpu), device())}};
  const auto time = [&](int polls_before_cancelling) {
    int polls = 0;
    const auto start = std::chrono::steady_clock::now();
    const auto run = [&] {
      session.run(large, {.output_device = device(),
                          .is_cancelled = [&] { return ++polls > polls_before_cancelling; }});
    };
    if (polls_before_cancelling == INT_MAX) {
      run();
    } else {
      EXPECT_THAT(run, fails_with(ErrorKind::cancelled, "cancelled"));
    }
    return std::chrono::steady_clock::now() - start;
  };
  time(INT_MAX);
  EXPECT_LT(std::min({time(5), time(5), time(5)}) * 2, time(INT_MAX));
  x = chain.input(3);
  EXPECT_EQ(values_of(session.run({{"x", x}}).at(0)), chain.expected(x));
}

TEST_P(Running, OutputsThatAreNotWantedComeBackEmpty) {
  const Session session = ModelWriter()
                              .input("x", DType::f32, {"n"})
                              .node("Neg", {"x"}, {"negated"})
                              .node("Add", {"x", "x"}, {"doubled"})
                              .output("negated", DType::f32, {"n"})
                              .output("doubled", DType::f32, {"n"})
                              .load({.device = device()});
  inputs["x"] = vector_of<float>(DType::f32, {1, 2});
  const std::vector<Tensor> outputs = session.run(inputs, {.wanted_outputs = {"doubled"}});
  EXPECT_EQ(outputs.at(0).element_count(), 0);
  EXPECT_THAT(values_of(outputs.at(1)), ElementsAre(2, 4));
  EXPECT_THAT([&] { session.run(inputs, {.wanted_outputs = {"halved"}}); },
              fails_with(ErrorKind::invalid_argument, "no output named 'halved'"));
}

TEST_P(Running, ABadIndexIsAnErrorThatTheNextCallSurvives) {
  const Session gather = lookup_model().load({.device = device()});
  const Session scatter = ModelWriter()
                              .input("ids", DType::i64, {"2"})
                              .weight("data", vector_of<float>(DType::f32, {0, 0, 0, 0}))
                              .weight("updates", vector_of<float>(DType::f32, {1, 2}))
                              .node("ScatterElements", {"data", "ids", "updates"}, {"y"})
                              .output("y", DType::f32, {"4"})
                              .load({.device = device()});
  const NamedTensors good{{"ids", vector_of<int64_t>(DType::i64, {3, -3})}};
  const NamedTensors bad{{"ids", vector_of<int64_t>(DType::i64, {3, 1'000'000'000})}};
  const auto names = [](const std::string& node) {
    return fails_with(ErrorKind::invalid_argument, node + " 'y': index 1000000000 is out of range");
  };
  for (int round = 0; round < 3; ++round) {
    EXPECT_THAT([&] { gather.run(bad); }, names("Gather"));
    EXPECT_THAT([&] { gather.enqueue(bad).wait(); }, names("Gather"));
    EXPECT_THAT(values_of(gather.run(good).at(0)), ElementsAre(30, 70));
    EXPECT_THAT([&] { scatter.run(bad); }, names("ScatterElements"));
    EXPECT_THAT(values_of(scatter.run(good).at(0)), ElementsAre(0, 2, 0, 1));
  }
}

TEST_P(Running, DeterministicSumsHaveTheBitsOfAddingInOrder) {
  constexpr int64_t kUpdates = 20'001, kRows = 7;
  const Session session =
      ModelWriter()
          .input("ids", DType::i64, {"n"})
          .input("updates", DType::f64, {"n"})
          .weight("data", vector_of(DType::f64, std::vector<double>(kRows)))
          .node("ScatterElements", {"data", "ids", "updates"}, {"y"}, {{"reduction", "add"}})
          .output("y", DType::f64, {"7"})
          .load({.device = device(), .deterministic = true});
  const Tensor ids = random_tensor(DType::i64, {kUpdates}, 1, Fill::index(0, kRows - 1));
  const Tensor updates = random_tensor(DType::f64, {kUpdates}, 2);
  std::vector<double> sums(kRows);
  for (int64_t i = 0; i < kUpdates; ++i)
    sums[ids.elements<int64_t>()[i]] += updates.elements<double>()[i] /= 3;
  for (int round = 0; round < 5; ++round) {
    const Tensor y = session.run({{"ids", ids}, {"updates", updates}}).at(0);
    EXPECT_THAT(y.elements<double>(), ElementsAreArray(sums));
  }
}

TEST_P(Running, RepeatsAreBitIdenticalOnAnyThread) {
  chain = {.width = 200, .depth = 3, .towers = 3};
  const Session session = chain.model().load({.device = device(), .deterministic = true});
  inputs["x"] = random_tensor(DType::f32, {77, chain.width}, 1);
  const std::vector<float> first = values_of(session.run(inputs).at(0));
  std::vector<std::future<std::vector<Tensor>>> futures;
  futures.reserve(40);
  for (int i = 0; i < 40; ++i) futures.push_back(session.run_async(inputs));
  for (auto& future : futures) EXPECT_EQ(values_of(future.get().at(0)), first);
}

TEST_P(Running, AProfileNamesEachStepAfterItsNodes) {
  const auto profile = std::make_shared<Profile>();
  const Session session = load();
  for (int i = 0; i < 3; ++i)
    EXPECT_EQ(values_of(session.run(inputs, {.profile = profile}).at(0)), chain.expected(x));
  ASSERT_THAT(profile->calls(), SizeIs(3));
  const Profile::Call call = profile->calls().back();
  ASSERT_THAT(call.steps, SizeIs(chain.depth));
  EXPECT_THAT(call.steps[1].nodes, ElementsAre("MatMul 'turn0.1'", "Add 'raise0.1'"));
  EXPECT_EQ(call.steps[1].flops, 5 * 64 * (2 * 64 + 1));
  EXPECT_NEAR(call.steps[1].bytes, sizeof(float) * (64 * 64 + 2 * 5 * 64), sizeof(float));
  double end = call.start;
  for (const Profile::Step& step : call.steps) {
    EXPECT_GE(step.start, end - 0.01);
    EXPECT_GT(step.duration, 0);
    end = step.start + step.duration;
  }
  EXPECT_LE(end, call.start + call.duration);
}

TEST_P(Running, ScratchIsCountedAndGivenBack) {
  const Session session = load();
  const size_t planned = session.inspect({{"x", {4000, chain.width}}}).scratch_bytes;
  session.run({{"x", copy_to(chain.input(4000), device())}}, {.output_device = device()});
  EXPECT_THAT(session.memory().arenas, AllOf(Ge(planned), Le(planned + planned / 10)));
  session.release_memory();
  EXPECT_EQ(session.memory().total(), session.memory().weights);
  EXPECT_GE(session.memory().weights, sizeof(float) * 64 * 64 * chain.depth);
  EXPECT_EQ(values_of(session.run(inputs).at(0)), chain.expected(x));
}

RUN_ON_EACH_DEVICE(Running);

TEST(CpuSession, RefusesAStream) {
  EXPECT_THAT([] { Chain().model().load({.device = Device::cpu(), .stream = nullptr}); },
              fails_with(ErrorKind::invalid_argument, "runs on the CPU"));
}

}  // namespace
}  // namespace headrace::test
