#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "headrace/profile.h"
#include "headrace/session.h"

namespace headrace::python {

struct TerminateFlag {
  std::atomic<bool> is_set = false;
};

/// How Python wants a call to be made.
struct CallOptions {
  std::optional<uintptr_t> stream;
  bool waits = true;
  std::shared_ptr<TerminateFlag> terminate;
  std::shared_ptr<Profile> profile;
};

inline Stream as_stream(uintptr_t handle) { return reinterpret_cast<Stream>(handle); }

/// Runs without the GIL. Python's signal handlers still run, and what they raise ends the call.
EnqueuedRun run(const Session& session, const NamedTensors& inputs, RunOptions& options,
                const CallOptions& call);

/// Adds the ways to run a session.
void define_running(nanobind::module_& module);

}  // namespace headrace::python
