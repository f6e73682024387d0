#include "base/os/exit.h"

#include "base/os/process.h"

namespace headrace::os {
namespace {

// `exit` destroys its thread's thread-local objects before anything else. Only for the main thread
// does their end mean the end of the process.
class ExitWatch {
 public:
  explicit ExitWatch(void (*handler)()) : handler_(handler) {}
  ExitWatch(const ExitWatch&) = delete;
  ExitWatch& operator=(const ExitWatch&) = delete;
  ~ExitWatch() { handler_(); }

 private:
  void (*handler_)();
};

}  // namespace

void call_at_start_of_exit(void (*handler)()) {
  if (is_main_thread()) {
    // NOLINTNEXTLINE(*-exit-time-destructors)
    [[maybe_unused]] thread_local const ExitWatch watch(handler);
  }
}

bool is_last_thread_standing() { return false; }

void see_off(std::thread& thread) { thread.join(); }

}  // namespace headrace::os
