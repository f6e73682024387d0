#include "base/os/exec.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "base/os/error.h"

namespace headrace::os {

ExecFailure replace_process(std::vector<std::string> command, const Environment& changes) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  for (const auto& [name, value] : changes) setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  execvp(command.front().c_str(), words.data());
  const bool is_absent = errno == ENOENT;
  return {last_error(), is_absent};
}

}  // namespace headrace::os
