#include <gmock/gmock.h>

#include <cstdlib>

#include "base/os/process.h"
#include "cpu/backend.h"
#include "support/layers.h"
#include "support/runner.h"
#include "system/system.h"

namespace headrace::test {
namespace {

TEST(CpuThreads, DoNotChangeTheResult) {
  const Sizes sizes{2, 50};
  const auto run = [&](int threads) {
    Graph graph(sizes);
    const ir::Value x = graph.input(DType::f32, {graph.size(0), graph.size(1), 96});
    const ir::Value mask = graph.input(DType::f32, {graph.size(0), graph.size(1)});
    const ir::Value y =
        reshape(encoder_layer(graph, x, mask, 3), {graph.size(0), graph.size(1), 3, 32});
    Runner runner(BackendKind::cpu, graph, {convolution(graph, y, 80, {.pad = 1})}, threads);
    return runner.run(sizes, graph.draw_inputs(sizes, 1)).front();
  };
  for (const int threads : {2, 7, 32}) EXPECT_EQ(mismatches(run(threads), run(1), {}), "");
}

// The instruction set is chosen once in a process, so each needs a process of its own.
int run_tests_with(const std::string& instruction_set, const std::string& filter) {
  const std::string chosen = os::environment_variable("HEADRACE_CPU_ISA").value_or("");
  for (const char* name : {"GTEST_TOTAL_SHARDS", "GTEST_SHARD_INDEX", "GTEST_OUTPUT"})
    set_variable(name, "");
  set_variable("HEADRACE_CPU_ISA", instruction_set);
  set_variable("GTEST_FILTER", filter);
  const std::string command = '"' + os::executable_path().string() + "\" --gtest_brief=1";
  const int status = std::system(command.c_str());  // NOLINT(cert-env33-c,concurrency-mt-unsafe)
  set_variable("GTEST_FILTER", "");
  set_variable("HEADRACE_CPU_ISA", chosen);
  return status;
}

TEST(CpuInstructionSets, EachNarrowerOnePassesTheSuite) {
#if defined(__x86_64__)
  const std::vector<std::string> names{"scalar", "ssse3", "avx2", "avx2_vnni", "avx512"};
#else
  const std::vector<std::string> names{"scalar", "neon"};
#endif
  for (const std::string& name : names) {
    if (name == cpu::instruction_set()) break;
    // These differ from a set that is tested whole only in how they multiply int8.
    const bool is_variant = name == "avx2_vnni" || name == "avx512" || name == "neon";
    const char* filter = is_variant ? "Backend/*/cpu*int8_*:CpuInt8*"
                                    : "Backend/*/cpu*:CpuInt8*:CpuMath.*:CpuWeights.*";
    EXPECT_EQ(run_tests_with(name, filter), 0) << name;
  }
}

TEST(CpuInstructionSets, AnUnknownOneIsNamed) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // Starts a new process.
  const auto choose = [] {
    set_variable("HEADRACE_CPU_ISA", "mmx");
    try {
      cpu::make_backend(std::make_shared<ThreadPool>(1));
    } catch (const Error& error) {
      std::fputs(error.what(), stderr);
      std::_Exit(1);
    }
  };
  EXPECT_EXIT(choose(), testing::ExitedWithCode(1),
              "HEADRACE_CPU_ISA is 'mmx', but must be one of .*scalar");
}

}  // namespace
}  // namespace headrace::test
