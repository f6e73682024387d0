#include "api/lifetime.h"

#include <barrier>
#include <latch>
#include <thread>

#include "base/os/process.h"

namespace headrace::test {
namespace {

using namespace std::chrono_literals;

TEST_P(Lifetime, StaticObjectsDieAfterMain) {
  expect_clean_exit([] {
    fill(early);
    static Held late;
    fill(late);
  });
}

TEST_P(Lifetime, ObjectsDieInAnExitHandler) {
  expect_clean_exit([] {
    std::atexit([] { early = {}; });
    fill(early);
  });
}

TEST_P(Lifetime, AnotherThreadExits) {
  expect_clean_exit([] {
    fill(early);
    static Held late;
    fill(late);
    std::thread([] { std::exit(0); }).join();
  });
}

TEST_P(Lifetime, AModelRunsFromAStaticDestructor) {
  expect_clean_exit([] {
    set_variable("VK_INSTANCE_LAYERS", "");  // Their own static objects are gone by then.
    static const struct Last {
      Session session = load();
      ~Last() { run_and_check(session, {}, 300); }
    } last;
    run_and_check(last.session, {}, 2);
  });
}

TEST_P(Lifetime, ExitWhileThreadsRunAStaticSession) {
  expect_clean_exit([] {
    early.session = load();
    static const Session late = load();
    static std::latch& busy = *new std::latch(6);
    for (int i = 0; i < 6; ++i) {
      std::thread([i, &session = i % 2 == 0 ? *early.session : late] {
        run_and_check(session, {}, 1);
        busy.count_down();
        for (int64_t rows = 0;; ++rows) run_and_check(session, {}, rows % (50 * i + 1));
      }).detach();
    }
    busy.wait();
  });
}

TEST_P(Lifetime, ExitWhileThreadsLoadAndCompile) {
  expect_clean_exit([] {
    set_variable("HEADRACE_CACHE_DIR",
                 os::executable_path().string());  // No folder, so every kernel is compiled.
    for (int i = 0; i < 4; ++i) {
      std::thread([i, where = device()] {
        for (Chain chain{.width = 8 + i};; chain.width = chain.width % 500 + 4)
          run_and_check(chain.model().load({.device = where}), chain, 20);
      }).detach();
    }
    std::this_thread::sleep_for(os::process_id() % 100 * (device() == Device::cpu() ? 1ms : 30ms));
  });
}

TEST_P(Lifetime, ExitWhileThreadsStartTheDrivers) {
  expect_clean_exit([] {
    // Slow, as a real driver's handlers are. Threads that were let in would go on meanwhile.
    std::atexit([] { std::this_thread::sleep_for(300ms); });
    set_variable("HEADRACE_CACHE_DIR", os::executable_path().string());
    for (int i = 0; i < 4; ++i) {
      std::thread([where = device()] {
        while (true) run_and_check(Chain().model().load({.device = where}), {}, 20);
      }).detach();
    }
    std::this_thread::sleep_for(os::process_id() * 7 % 200 * 1ms);
  });
}

TEST_P(Lifetime, ExitWithAsyncAndEnqueuedRunsInFlight) {
  expect_clean_exit([] {
    const Chain chain{.width = 256};
    const Session session = load(chain);
    const NamedTensors inputs{{"x", chain.input(200)}};
    for (int i = 0; i < 50; ++i) session.enqueue(inputs);
    for (int i = 0; i < 200; ++i) session.run_async(inputs, {}, [](auto&&, auto&&) {});
    std::exit(0);
  });
}

TEST_P(Lifetime, APluginWithAStaticSessionIsUnloaded) {
  expect_clean_exit([] {
    const std::string model = Chain().model().bytes();
    for (int round = 0; round < 3; ++round) {
      Plugin plugin(module_path("static_session"));
      using Run = float (*)(const std::string&, Device);
      const auto run = reinterpret_cast<Run>(plugin.symbol("run_on_zeros"));
      require(run != nullptr && run(model, device()) == 4);
      require(plugin.unload());
    }
  });
}

// On Windows its session dies under the loader's lock, after all other threads were ended.
TEST_P(Lifetime, APluginWithAStaticSessionStaysUntilExit) {
  expect_clean_exit([] {
    using Run = float (*)(const std::string&, Device);
    const Plugin plugin(module_path("static_session"));
    const auto run = reinterpret_cast<Run>(plugin.symbol("run_on_zeros"));
    require(run != nullptr && run(Chain().model().bytes(), device()) == 4);
  });
}

TEST_P(Lifetime, SixteenThreadsLoadRunAndDropFromAColdStart) {
  expect_clean_exit([] {
    std::barrier start(16);
    std::vector<std::jthread> threads;
    threads.reserve(16);
    for (int i = 0; i < 16; ++i) {
      threads.emplace_back([&start, i] {
        const Chain chain{.width = 32 + 16 * (i % 3), .depth = 2 + i % 2, .towers = 1 + i % 4};
        const ModelWriter model = chain.model();
        start.arrive_and_wait();
        for (int round = 0; round < 3; ++round)
          run_and_check(model.load({.device = device(), .threads = 2}), chain, 1 + 40 * round + i);
      });
    }
  });
}

RUN_ON_EACH_DEVICE(Lifetime);

#ifdef HEADRACE_HAS_CUDA
TEST(Nvtx, AToolSeesLoadsAndRuns) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto scenario = [] {
    set_variable("NVTX_INJECTION64_PATH", module_path("nvtx_tool").string());
    run_and_check(Chain().model().load({.device = Device::cpu()}), {}, 1);
    std::exit(0);
  };
  EXPECT_EXIT(scenario(), testing::ExitedWithCode(0),
              "^\\(headrace load\\(headrace compile\\)\\)\\(headrace run\\)$");
}
#endif

}  // namespace
}  // namespace headrace::test
