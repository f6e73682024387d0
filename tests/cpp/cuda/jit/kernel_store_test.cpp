#include <gtest/gtest.h>

#include <filesystem>

#include "cuda/codegen/generator.h"
#include "cuda/jit/modules.h"
#include "support/layers.h"
#include "support/runner.h"

namespace headrace::test {
namespace {

TEST(KernelStore, UnloadsIdleKernelsWhileOthersRunOn) {
  if (const std::string why = missing_device(BackendKind::cuda_tf32); !why.empty())
    GTEST_SKIP() << why;
  Graph graph({4});
  const ir::Value x = graph.input(DType::f32, {graph.size(0), 16});
  Runner runner(BackendKind::cuda_tf32, graph, {softmax(linear(graph, x, 16))});
  const cuda::Gpu& gpu = cuda::Gpu::at(0);
  const auto generator = cuda::make_generator(runner.program().steps.back(), {gpu.architecture()});
  const gpu::Recipe recipe = generator->generate(generator->default_variant(), false).front();

  // Each spelling of one folder loads the kernel anew, and none but the first compiles it.
  const std::filesystem::path folder = testing::TempDir() + "headrace-kernel-store";
  std::filesystem::path spelling = folder;
  const auto compiler = cuda::make_module_compiler(gpu, {gpu.architecture().compute_capability});
  const auto load = [&] {
    spelling /= ".";
    return gpu::KernelStore(compiler, gpu.device(), spelling).load(recipe);
  };
  const std::weak_ptr<void> first = load();
  for (int i = 0; i < 1100; ++i) {
    load();
    if (i % 50 != 0) continue;
    ASSERT_EQ(runner.check({4}, Rounding::products), "");
  }
  EXPECT_TRUE(first.expired());
  EXPECT_EQ(runner.check({4}, Rounding::products), "");
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace headrace::test
