#include <chrono>
#include <fstream>

#include "gpu/kernel_cache.h"

namespace headrace::gpu {
namespace {

TEST_F(KernelCache, KeepsBytesForAnotherInstance) {
  const std::string code("\177ELF\0\n\0binary", 13);
  DiskCache(folder(), 1000).write(key_of(1), code);
  EXPECT_EQ(DiskCache(folder(), 1000).read(key_of(1)), code);
  EXPECT_EQ(DiskCache(folder(), 1000).read(key_of(2)), std::nullopt);
}

TEST_F(KernelCache, MissesOnAnyChangedByteAndIsMendedByAWrite) {
  const DiskCache cache(folder(), 1000);
  cache.write(key_of(1), "machine code");
  for (auto at = static_cast<std::streamoff>(fs::file_size(file_of(1))); at-- > 0;) {
    std::fstream(file_of(1), std::ios::in | std::ios::out | std::ios::binary).seekp(at).put('?');
    EXPECT_EQ(cache.read(key_of(1)), std::nullopt) << at;
    cache.write(key_of(1), "machine code");
    EXPECT_EQ(cache.read(key_of(1)), "machine code");
  }
}

TEST_F(KernelCache, MakesRoomOnlyAmongItsOwnFilesAndOnlyForWhatFits) {
  const DiskCache cache(folder(), 300);
  cache.write(key_of(1), "code");
  std::ofstream(folder() / "notes.txt") << std::string(1000, 'x');
  cache.write(key_of(2), "code");
  cache.write(key_of(3), std::string(300, 'x'));
  EXPECT_TRUE(cache.read(key_of(1)) && cache.read(key_of(2)));
  EXPECT_EQ(file_count(), 3);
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
}  // namespace headrace::gpu
