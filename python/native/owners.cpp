#include "owners.h"

#include <atomic>
#include <chrono>
#include <thread>

namespace headrace::python {
namespace {

std::atomic<bool> is_shutting_down = false;
std::atomic<int> destroying = 0;

}  // namespace

void destroy_while_python_lives(void* object, void (*destroy)(void*)) {
  ++destroying;
  if (!is_shutting_down) destroy(object);
  --destroying;
}

void stop_destroying() {
  constexpr int kMostMilliseconds = 5000;  // A forked child may count a thread that it lacks.
  is_shutting_down = true;
  for (int i = 0; i < kMostMilliseconds && destroying > 0; ++i)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace headrace::python
