// What the tests themselves need of the operating system.
#pragma once

#include <filesystem>
#include <string>

namespace headrace::test {

/// An empty value removes the variable. No other thread may be using the environment.
void set_variable(const char* name, const std::string& value);

/// So that a hang fails its test.
void kill_this_process_after(unsigned seconds);

bool is_mapped(void* page);

/// A library of tests/cpp/modules.
std::filesystem::path module_path(const std::string& name);

/// Unlike `os::Library`, it can be unloaded.
class Plugin {
 public:
  explicit Plugin(std::filesystem::path path);

  /// Null if there is none, or the library did not load.
  void* symbol(const char* name) const;
  /// Whether it is then gone from the process.
  bool unload();

 private:
  std::filesystem::path path_;
  void* handle_;
};

}  // namespace headrace::test
