// How the process and its threads end.
#pragma once

#include <thread>

namespace headrace::os {

/// Has `handler` called as the process exits, before the static objects that exist by now are
/// destroyed. It is always the same handler, which may be called more than once.
///
/// On Linux only a call on the main thread counts, and it covers later objects too.
void call_at_start_of_exit(void (*handler)());

/// Whether the system has ended all other threads, wherever they were. Windows does that before it
/// destroys the static objects of libraries.
bool is_last_thread_standing();

/// Joins a thread that has been told to end. On Windows it is detached instead: a thread needs the
/// loader's lock to end, and the caller holds that if its library is being unloaded.
void see_off(std::thread& thread);

}  // namespace headrace::os
