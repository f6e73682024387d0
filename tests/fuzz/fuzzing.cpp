#include "fuzzing.h"

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include "base/os/private_files.h"

namespace headrace::fuzzing {

namespace fs = std::filesystem;

void report(std::string_view finding) {
  std::cerr << "Finding: " << finding << '\n';
  std::abort();
}

const fs::path& scratch_folder() {
  struct Folder {
    fs::path path;

    Folder() {
      const auto made = os::make_unique_folder(fs::temp_directory_path() / "headrace-fuzz-");
      if (!made) report("no folder can be made in " + fs::temp_directory_path().string());
      path = *made;
    }
    ~Folder() { fs::remove_all(path); }
  };
  static const Folder folder;
  return folder.path;
}

fs::path write_scratch(std::string_view name, std::string_view bytes) {
  fs::path path = scratch_folder() / name;
  fs::remove(path);  // Truncating it instead would make some file systems write it to disk.
  if (!(std::ofstream(path, std::ios::binary) << bytes << std::flush))
    report("cannot write " + path.string());
  return path;
}

}  // namespace headrace::fuzzing

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  headrace::fuzzing::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
