// The one place that knows which kinds of device there are.
#pragma once

#include "headrace/session.h"
#include "plan/platform.h"

namespace headrace::runtime {

const plan::Platform& platform_of(Device device);

Device choose_device(const SessionOptions& options);

/// Names a span of this thread's time for whichever vendor's profiler is attached, on any device.
class TraceRange {
 public:
  explicit TraceRange(const char* name);
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange();
};

}  // namespace headrace::runtime
