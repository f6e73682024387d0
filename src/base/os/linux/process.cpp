#include "base/os/process.h"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>

namespace headrace::os {
namespace {

std::optional<std::string> if_set(const char* value) {
  if (value == nullptr) return std::nullopt;
  return value;
}

}  // namespace

int process_id() { return getpid(); }

int thread_id() { return gettid(); }

bool is_main_thread() { return gettid() == getpid(); }

void sleep_forever() {
  for (;;) pause();
}

void call_in_forked_children(void (*handler)()) { pthread_atfork(nullptr, nullptr, handler); }

std::filesystem::path executable_path() { return std::filesystem::read_symlink("/proc/self/exe"); }

std::optional<std::string> environment_variable(const char* name) {
  return if_set(std::getenv(name));  // NOLINT(concurrency-mt-unsafe)
}

std::optional<std::string> secure_environment_variable(const char* name) {
  return if_set(secure_getenv(name));
}

void raise_open_file_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace headrace::os
