#include "gpu/code_store.h"

#include <gtest/gtest.h>

#include <set>

namespace headrace::gpu {
namespace {

class CodeStores : public testing::Test {
 protected:
  CodeHandle get(int kernel) {
    return store.find_or_load(key_of(kernel), [&] {
      ++loads;
      loaded.insert(kernel);
      return CodeHandle(this, [this, kernel](void*) { loaded.erase(kernel); });
    });
  }

  std::set<int> loaded;
  int loads = 0;
  CodeStore store{8};
};

TEST_F(CodeStores, AKernelThatNothingUsesStaysWhileThereAreFew) {
  for (int round = 0; round < 2; ++round) {
    for (int kernel = 0; kernel < 8; ++kernel) get(kernel);
  }
  EXPECT_EQ(loads, 8);
}

TEST_F(CodeStores, TheOldestIdleKernelsGoAndNoneThatIsInUse) {
  const CodeHandle in_use = get(0);
  for (int kernel = 1; kernel < 100; ++kernel) {
    get(kernel);
    EXPECT_LE(loaded.size(), 10);
  }
  EXPECT_TRUE(loaded.contains(0) && loaded.contains(99) && !loaded.contains(1));
  EXPECT_EQ(get(0), in_use);
  EXPECT_EQ(loads, 100);
}

}  // namespace
}  // namespace headrace::gpu
