#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace headrace::os {

int process_id();

/// Never 0, and unique among the threads that are alive.
int thread_id();

bool is_main_thread();

/// Parks the calling thread until the process ends.
[[noreturn]] void sleep_forever();

/// Has `handler` called in the child of each later fork.
void call_in_forked_children(void (*handler)());

std::filesystem::path executable_path();

std::optional<std::string> environment_variable(const char* name);

/// For variables that say where code is loaded from: unset in a process that has more privileges
/// than the user who started it.
std::optional<std::string> secure_environment_variable(const char* name);

/// Lets the process open as many files and sockets as the system allows it.
void raise_open_file_limit();

}  // namespace headrace::os
