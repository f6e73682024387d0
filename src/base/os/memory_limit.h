#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace headrace::os {

/// The memory that the process's container allows it, if that has a limit. `root` is what holds
/// the system's own folders.
std::optional<uint64_t> memory_limit(const std::string& root = "");

}  // namespace headrace::os
