#pragma once

#include <filesystem>
#include <system_error>

namespace headrace::os {

// As `canonical` and `is_symlink`, which in MinGW's standard library know nothing of links.
std::filesystem::path real_path(const std::filesystem::path& path, std::error_code& error);
bool is_link(const std::filesystem::path& path);

/// Where this user's programs keep what they can make again; empty if there is no such place.
std::filesystem::path user_cache_folder();

}  // namespace headrace::os
