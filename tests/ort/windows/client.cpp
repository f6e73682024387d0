#include "../client.h"

#include <windows.h>

#include <cstdlib>
#include <latch>
#include <thread>

namespace {

using testing::ExitedWithCode;
using testing::IsEmpty;

void run_model(HMODULE plugin) {
  reinterpret_cast<void (*)()>(GetProcAddress(plugin, "run_model"))();
}

TEST(Windows, PathsAreWide) {
  ASSERT_TRUE(CopyFileW(L"affine.onnx", L"模型 é 🙂.onnx", FALSE));
  Ort::SessionOptions saving;
  saving.SetOptimizedModelFilePath(L"コピー.onnx");
  const Ort::Session original(environment(), L"模型 é 🙂.onnx", saving);
  Ort::Session copy(environment(), L"コピー.onnx", Ort::SessionOptions());
  EXPECT_EQ(elements(run(copy, tensor<float>({1, 2}, {1, 2}))).at(1), 16);
}

TEST(OnlyHeadrace, AModelIsLoadedRunAndDroppedUnderTheLoaderLock) {
  for (int round = 0; round < 5; ++round) {
    HMODULE plugin = LoadLibraryW(L"ort_plugin.dll");
    ASSERT_NE(plugin, nullptr);
    run_model(plugin);
    ASSERT_TRUE(FreeLibrary(plugin));
    EXPECT_EQ(GetModuleHandleW(L"ort_plugin.dll"), nullptr);
  }
}

// Windows ends the threads wherever they are, and then has the plugin run and drop its model.
TEST(OnlyHeadrace, TheProcessExitsWhileThreadsRunAPluginsModel) {
  const auto scenario = [] {
    HMODULE plugin = LoadLibraryW(L"ort_plugin.dll");
    static std::latch& busy = *new std::latch(3);
    for (int i = 0; i < 3; ++i) {
      std::thread([plugin] {
        run_model(plugin);
        busy.count_down();
        for (;;) run_model(plugin);
      }).detach();
    }
    busy.wait();
    std::exit(0);
  };
  for (int round = 0; round < 5; ++round) EXPECT_EXIT(scenario(), ExitedWithCode(0), IsEmpty());
}

}  // namespace
