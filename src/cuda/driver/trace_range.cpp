#include <nvtx3/nvToolsExt.h>

#include "cuda/backend.h"

namespace headrace::cuda {

TraceRange::TraceRange(const char* name) {
  // Left to the first range, NVTX would start with a data race.
  [[maybe_unused]] static const bool is_started = (nvtxInitialize(nullptr), true);
  nvtxRangePushA(name);
}

TraceRange::~TraceRange() { nvtxRangePop(); }

}  // namespace headrace::cuda
