#include <gtest/gtest.h>

#include <chrono>
#include <cstdlib>
#include <thread>

#include "backend/cases.h"
#include "cuda/codegen/generator.h"
#include "cuda/jit/nvrtc_compiler.h"
#include "cuda/target.h"

namespace headrace::test {
namespace {

[[noreturn]] void exit_while_compiling(std::chrono::milliseconds delay) {
  constexpr gpu::Architecture kAmpere{80, 108, 160 << 10};
  const ir::Program program = all_cases().front().compile(cuda::kTarget);
  const auto generator = cuda::make_generator(program.steps.front(), {kAmpere});
  // The handlers that were registered before NVRTC's own now take a while, as the driver's do.
  cuda::describe_nvrtc();
  std::atexit([] { std::this_thread::sleep_for(std::chrono::milliseconds(500)); });
  cuda::start_nvrtc({kAmpere.compute_capability});
  std::thread([recipe = generator->generate(generator->default_variant(), false).front()] {
    while (true) cuda::compile_kernel(recipe, {kAmpere.compute_capability});
  }).detach();
  std::this_thread::sleep_for(delay);
  std::thread([] { std::exit(0); }).join();
  std::abort();
}

TEST(Nvrtc, SurvivesAnExitFromAnotherThread) {
  try {
    if (GTEST_FLAG_GET(internal_run_death_test).empty()) cuda::describe_nvrtc();
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  for (const int milliseconds : {20, 300})
    EXPECT_EXIT(exit_while_compiling(std::chrono::milliseconds(milliseconds)),
                testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace headrace::test
