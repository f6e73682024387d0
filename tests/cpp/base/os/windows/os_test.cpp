#include <gmock/gmock.h>

#include "base/os/windows/win32.h"

#include <sddl.h>

#include <fstream>

#include "base/os/file.h"
#include "base/os/library.h"
#include "base/os/memory.h"
#include "base/os/paths.h"
#include "base/os/private_files.h"
#include "base/os/shared_memory.h"
#include "system/system.h"

namespace headrace::os {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class Windows : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder); }

  const fs::path folder = make_unique_folder(fs::temp_directory_path() / "headrace-").value();
};

TEST_F(Windows, TakesLongPathsOfAnyCharacters) {
  fs::path deep = folder;
  while (deep.native().size() < 3 * MAX_PATH) deep /= "模型 é 🙂 0123456789012345678901234567890";
  fs::create_directories(deep);
  std::ofstream(deep / "draft") << "bytes";
  fs::rename(deep / "draft", deep / "ファイル");
  EXPECT_EQ(File(deep / "ファイル").read_all(), "bytes");
  EXPECT_EQ(fs::directory_iterator(deep)->path().filename().string(), "ファイル");
}

// Not on a long path, since wine's GetFinalPathNameByHandle takes none.
TEST_F(Windows, ARealPathIsSpelledAsOnDisk) {
  std::ofstream(folder / "Données") << "bytes";
  std::error_code error;
  EXPECT_EQ(real_path(folder / "absent/../DONNÉES", error), real_path(folder, error) / "Données");
  EXPECT_EQ(real_path(folder / "absent", error), "");
  EXPECT_EQ(error, std::errc::no_such_file_or_directory);
}

// Wine takes long paths in any form, so the test above cannot tell.
TEST_F(Windows, LongPathsGetTheVerbatimPrefix) {
  const std::wstring name(250, 'x');
  EXPECT_EQ(long_path(L"C:/a/../b"), L"C:/a/../b");
  EXPECT_EQ(long_path((L"C:/a/../b/" + name).c_str()), LR"(\\?\C:\b\)" + name);
  EXPECT_EQ(long_path((LR"(\\?\C:\)" + name).c_str()), LR"(\\?\C:\)" + name);
  const std::wstring shared = LR"(\\host\share\)" + name;
  EXPECT_EQ(long_path(shared.c_str()), LR"(\\?\UNC\host\share\)" + name);
  EXPECT_EQ(plain_path(long_path(shared.c_str())), shared);
}

TEST_F(Windows, AFileBeingReadCanBeMovedAwayOrDeleted) {
  std::ofstream(folder / "model") << "old";
  const File file(folder / "model");
  fs::rename(folder / "model", folder / "aside");
  std::ofstream(folder / "model") << "new";
  EXPECT_TRUE(fs::remove(folder / "aside"));
  std::string bytes(3, '\0');
  file.read(0, std::as_writable_bytes(std::span(bytes)));
  EXPECT_EQ(bytes, "old");
}

TEST_F(Windows, AFileIsNoFolder) {
  std::ofstream(folder / "file") << "bytes";
  std::error_code error;
  EXPECT_EQ(fs::directory_iterator(folder / "file", error), fs::directory_iterator());
  EXPECT_EQ(error, std::errc::not_a_directory);
  EXPECT_EQ(fs::remove_all(folder / "file"), 1U);
}

TEST_F(Windows, AWriterThatComesDuringAReadIsNoticed) {
  std::ofstream(folder / "model") << "old";
  const File file(folder / "model");
  std::fstream writer(folder / "model");
  writer << "new" << std::flush;
  EXPECT_THAT([&] { file.require_unchanged(); },
              testing::ThrowsMessage<std::exception>(HasSubstr("it changed")));
}

TEST_F(Windows, AFileThatEveryoneMayWriteIsNotTrusted) {
  fs::path path = write_unique_file(folder / "entry", "code").value();
  EXPECT_EQ(read_trusted_file(path, 100), "code");
  PSECURITY_DESCRIPTOR open_to_all = nullptr;
  ASSERT_TRUE(ConvertStringSecurityDescriptorToSecurityDescriptorW(
      L"D:(A;;FA;;;WD)", SDDL_REVISION_1, &open_to_all, nullptr));
  ASSERT_TRUE(SetFileSecurityW(path.c_str(), DACL_SECURITY_INFORMATION, open_to_all));
  LocalFree(open_to_all);
  EXPECT_EQ(read_trusted_file(path, 100), std::nullopt);
}

TEST_F(Windows, ALibraryIsFoundOnThePathButNotInTheCurrentFolder) {
  fs::copy_file(test::module_path("some_library"), folder / "planted.dll");
  const fs::path before = fs::current_path();
  fs::current_path(folder);
  Library::Failure failure;
  EXPECT_FALSE(Library::try_open("planted.dll", &failure));
  EXPECT_TRUE(failure.is_absent);
  fs::current_path(before);

  const std::string path = std::getenv("PATH");
  test::set_variable("PATH", test::module_path("").parent_path().string());
  EXPECT_TRUE(Library::try_open("some_library.dll"));
  test::set_variable("PATH", path);
}

TEST_F(Windows, AMappingsAddressesGoBackWithItsLastPage) {
  const Pages pages = map_pages(kHugePage);
  const auto state = [&] {
    MEMORY_BASIC_INFORMATION region{};
    VirtualQuery(pages.data(), &region, sizeof region);
    return region.State;
  };
  unmap_pages(pages.first(kHugePage / 2));
  EXPECT_EQ(state(), DWORD{MEM_RESERVE});
  unmap_pages(pages.last(kHugePage / 2));
  EXPECT_EQ(state(), DWORD{MEM_FREE});
}

TEST_F(Windows, SharedMemoryIsAFileMapping) {
  const std::string name = folder.filename().string();
  const Handle mapping(CreateFileMappingW(INVALID_HANDLE_VALUE, nullptr, PAGE_READWRITE, 0, 8192,
                                          widen(name).c_str()));
  std::error_code error;
  const SharedMemoryObject memory(name, error);
  ASSERT_FALSE(error);
  EXPECT_EQ(memory.size(), 8192U);
  std::string written = "abc", read = "   ";
  EXPECT_FALSE(memory.write(8189, std::as_bytes(std::span(written))));
  EXPECT_FALSE(memory.read(8189, std::as_writable_bytes(std::span(read))));
  EXPECT_EQ(read, written);
  EXPECT_TRUE(memory.write(8190, std::as_bytes(std::span(written))));
}

}  // namespace
}  // namespace headrace::os
