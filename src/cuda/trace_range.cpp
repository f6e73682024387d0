#include <nvtx3/nvToolsExt.h>

#include "cuda/backend.h"

namespace headrace::cuda {

TraceRange::TraceRange(const char* name) { nvtxRangePushA(name); }

TraceRange::~TraceRange() { nvtxRangePop(); }

}  // namespace headrace::cuda
