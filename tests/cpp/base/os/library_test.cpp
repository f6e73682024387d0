#include "base/os/library.h"

#include <gtest/gtest.h>

#include "base/os/process.h"

namespace headrace::os {
namespace {

TEST(OsLibrary, FindsAFunctionAndTheFileThatHoldsIt) {
  const Library math = Library::open("libm.so.6");
  EXPECT_EQ(math.function<double (*)(double)>("floor")(2.5), 2);
  EXPECT_EQ(math.symbol("no_such_function"), nullptr);
  EXPECT_EQ(path_of_address(math.symbol("floor")), math.path());
}

TEST(OsLibrary, TellsAnAbsentFileFromOneThatDoesNotLoad) {
  const std::filesystem::path folder = executable_path().parent_path();
  Library::Failure failure;
  EXPECT_FALSE(Library::try_open(folder / "absent.so", &failure));
  EXPECT_TRUE(failure.is_absent) << failure.reason;
  EXPECT_FALSE(Library::try_open(folder, &failure));
  EXPECT_FALSE(failure.is_absent) << failure.reason;
}

}  // namespace
}  // namespace headrace::os
