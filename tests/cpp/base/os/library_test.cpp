#include "base/os/library.h"

#include <gtest/gtest.h>

#include "base/os/process.h"
#include "system/system.h"

namespace headrace::os {
namespace {

TEST(OsLibrary, FindsAFunctionAndTheFileThatHoldsIt) {
  const Library library = Library::open(test::module_path("some_library"));
  EXPECT_EQ(library.function<int (*)(int)>("twice")(21), 42);
  EXPECT_EQ(library.symbol("no_such_function"), nullptr);
  EXPECT_EQ(path_of_address(library.symbol("twice")), library.path());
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
