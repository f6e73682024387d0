#pragma once

#include <gtest/gtest.h>

#include "base/os/process.h"
#include "gpu/disk_cache.h"

namespace headrace::gpu {

namespace fs = std::filesystem;

class KernelCache : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder()); }

  static fs::path folder() {
    return fs::path(testing::TempDir()) / ("kernels-" + std::to_string(os::process_id()));
  }
  static fs::path file_of(int name) { return folder() / to_string(key_of(name)); }
  static int64_t file_count() { return std::distance(fs::directory_iterator(folder()), {}); }
};

}  // namespace headrace::gpu
