#include "cuda/disk_cache.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <chrono>
#include <fstream>

namespace headrace::cuda {
namespace {

namespace fs = std::filesystem;

class KernelCache : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder()); }

  static fs::path folder() {
    return fs::path(testing::TempDir()) / ("kernels-" + std::to_string(getpid()));
  }
  static fs::path file_of(int name) { return folder() / to_string(key_of(name)); }
};

TEST_F(KernelCache, KeepsBytesForAnotherInstance) {
  const std::string code("\177ELF\0\n\0binary", 13);
  DiskCache(folder(), 1000).write(key_of(1), code);
  EXPECT_EQ(DiskCache(folder(), 1000).read(key_of(1)), code);
  EXPECT_EQ(DiskCache(folder(), 1000).read(key_of(2)), std::nullopt);
  EXPECT_EQ(fs::status(folder()).permissions(), fs::perms::owner_all);
}

TEST_F(KernelCache, MissesOnADamagedOrMisplacedEntry) {
  const DiskCache cache(folder(), 1000);
  cache.write(key_of(1), "machine code");
  fs::copy_file(file_of(1), file_of(2));
  EXPECT_EQ(cache.read(key_of(2)), std::nullopt);
  for (auto size = fs::file_size(file_of(1)); size-- > 0;) {
    fs::resize_file(file_of(1), size);
    EXPECT_EQ(cache.read(key_of(1)), std::nullopt) << size;
  }
}

TEST_F(KernelCache, DropsTheOldestEntriesWhenFull) {
  const DiskCache cache(folder(), 300);
  for (const int name : {1, 2, 3}) {
    cache.write(key_of(name), std::string(100, 'x'));
    fs::last_write_time(file_of(name),
                        fs::file_time_type::clock::now() - std::chrono::hours(9 - name));
  }
  EXPECT_FALSE(cache.read(key_of(1)));
  EXPECT_TRUE(cache.read(key_of(2)) && cache.read(key_of(3)));
}

TEST_F(KernelCache, WorksWithoutAUsableFolder) {
  std::ofstream(folder()) << "a file where the folder should be";
  const DiskCache cache(folder() / "inside", 1000);
  cache.write(key_of(1), "code");
  EXPECT_EQ(cache.read(key_of(1)), std::nullopt);
}

}  // namespace
}  // namespace headrace::cuda
