#pragma once

#include <latch>

#include "base/thread_pool.h"

namespace headrace {

/// Returns only if every thread of the pool takes part.
inline void meet(ThreadPool& pool) {
  std::latch everyone(pool.threads());
  pool.for_each(pool.threads(), [&](int64_t, int) { everyone.arrive_and_wait(); });
}

}  // namespace headrace
