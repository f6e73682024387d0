#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace headrace::python {

/// Lets other Python threads run for as long as it lives.
class ReleasedGil {
 public:
  ReleasedGil() = default;
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;

  ~ReleasedGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      // Before 3.14, Python unwinds a daemon thread that comes back during shutdown, and unwinding
      // out of a destructor would abort the process. Wait for the exit instead, as 3.14 does.
      for (;;) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

template <class Work>
auto without_gil(const Work& work) {
  const ReleasedGil released;
  return work();
}

}  // namespace headrace::python
