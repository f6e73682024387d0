// Each of these runs in a fresh process, which must end with status 0 and print nothing.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <barrier>
#include <cstdlib>
#include <filesystem>
#include <latch>
#include <optional>
#include <thread>

#include "support/models.h"

namespace headrace::test {
namespace {

using namespace std::chrono_literals;

void require(bool condition) {
  if (!condition) std::abort();
}

void run_and_check(const Session& session, const Chain& chain, int64_t rows) {
  const Tensor x = chain.input(rows);
  require(values_of(session.run({{"x", x}}).at(0)) == chain.expected(x));
}

std::filesystem::path module_path(const char* name) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / "../lib" / name;
}

// Made before CUDA starts, and so destroyed after it has shut down.
struct Held {
  std::optional<Session> session;
  std::vector<Tensor> tensors;
  std::optional<EnqueuedRun> run;
} early;

class Lifetime : public OnEachDevice {
 protected:
  void SetUp() override {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    // Looking for a GPU would spoil the child's cold start.
    if (GTEST_FLAG_GET(internal_run_death_test).empty()) OnEachDevice::SetUp();
  }

  static Session load(const Chain& chain = {}) { return chain.model().load({.device = device()}); }

  template <class Scenario>
  static void expect_clean_exit(const Scenario& scenario) {
    constexpr unsigned kSecondsAllowed = 100;
    EXPECT_EXIT((alarm(kSecondsAllowed), scenario(), std::exit(0)), testing::ExitedWithCode(0),
                testing::IsEmpty());
  }

  static void fill(Held& held) {
    held.session = load();
    held.tensors = held.session->run({{"x", Chain().input(3)}}, {.output_device = device()});
    held.run = held.session->enqueue({{"x", held.tensors.at(0)}});
  }
};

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
    unsetenv("VK_INSTANCE_LAYERS");  // Their own static objects are gone by then.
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
    setenv("HEADRACE_CACHE_DIR", "/dev/null", 1);  // So that every kernel is compiled.
    for (int i = 0; i < 4; ++i) {
      std::thread([i, where = device()] {
        for (Chain chain{.width = 8 + i};; chain.width = chain.width % 500 + 4)
          run_and_check(chain.model().load({.device = where}), chain, 20);
      }).detach();
    }
    std::this_thread::sleep_for(getpid() % 100 * (device() == Device::cpu() ? 1ms : 30ms));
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
      void* plugin = dlopen(module_path("static_session.so").c_str(), RTLD_NOW);
      require(plugin != nullptr);
      using Run = float (*)(const std::string&, Device);
      require(reinterpret_cast<Run>(dlsym(plugin, "run_on_zeros"))(model, device()) == 4);
      require(dlclose(plugin) == 0);
      require(dlopen(module_path("static_session.so").c_str(), RTLD_NOW | RTLD_NOLOAD) == nullptr);
    }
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

#ifndef __SANITIZE_THREAD__  // ThreadSanitizer allows no new thread after a fork.
TEST_P(Lifetime, AfterAForkTheCpuWorksAndAGpuIsAnError) {
  expect_clean_exit([] {
    fill(early);
    const Session on_cpu = Chain().model().load({.device = Device::cpu(), .threads = 3});
    const NamedTensors inputs{{"x", Chain().input(2000)}};
    on_cpu.run_async(inputs).get();
    if (fork() == 0) {
      alarm(60);
      require(values_of(on_cpu.run_async(inputs).get().at(0)) == Chain().expected(inputs.at("x")));
      const auto is_refused = testing::Matches(fails_with(ErrorKind::device, "forked"));
      const std::function<void()> old = [&] { early.session->run(inputs); }, fresh = [] { load(); };
      require(device() == Device::cpu() || (is_refused(old) && is_refused(fresh)));
      early = {};
      _exit(0);
    }
    int status = -1;
    require(wait(&status) > 0 && status == 0);
    run_and_check(*early.session, {}, 9);
  });
}
#endif

RUN_ON_EACH_DEVICE(Lifetime);

#ifdef HEADRACE_HAS_CUDA
TEST(Nvtx, AToolSeesLoadsAndRuns) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto scenario = [] {
    setenv("NVTX_INJECTION64_PATH", module_path("nvtx_tool.so").c_str(), 1);
    run_and_check(Chain().model().load({.device = Device::cpu()}), {}, 1);
    std::exit(0);
  };
  EXPECT_EXIT(scenario(), testing::ExitedWithCode(0),
              "^\\(headrace load\\(headrace compile\\)\\)\\(headrace run\\)$");
}
#endif

}  // namespace
}  // namespace headrace::test
