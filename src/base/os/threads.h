#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace headrace::os {

/// For debuggers and `top`. `name` has at most 15 characters.
void name_this_thread(const char* name);

/// Sleeps unless `word` differs from `value`. It may return early.
void wait_on_word(const std::atomic<uint32_t>& word, uint32_t value);
void wake_all_on_word(const std::atomic<uint32_t>& word);

/// How many cores the calling thread may run on.
int cores_in_affinity();

/// The CPU time that the process is allowed, in cores and rounded up; the largest int if it has no
/// quota.
int cores_in_quota();

/// Negative if it is unknown.
int current_core();

/// Moves the calling thread off `core`, and binds it to none. It stays if it may run on fewer than
/// `least_cores`.
void leave_core(int core, size_t least_cores);

}  // namespace headrace::os
