#pragma once

#include <nanobind/nanobind.h>

#include "base/os/process.h"

namespace headrace::python {

/// Lets other Python threads run for as long as it lives.
class ReleasedGil {
 public:
  ReleasedGil() = default;
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;

  ~ReleasedGil() { take_back(); }

  /// Holds the GIL for as long as `work`, which must not throw.
  template <class Work>
  void interrupt(const Work& work) {
    take_back();
    work();
    state_ = PyEval_SaveThread();
  }

 private:
  void take_back() const {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      // Before 3.14, Python unwinds a daemon thread that comes back during shutdown, and unwinding
      // out of a destructor would abort the process. Wait for the exit instead, as 3.14 does.
      os::sleep_forever();
    }
  }

  PyThreadState* state_ = PyEval_SaveThread();
};

template <class Work>
auto without_gil(const Work& work) {
  const ReleasedGil released;
  return work();
}

}  // namespace headrace::python
