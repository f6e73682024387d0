#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace headrace::os {

/// The whole of a regular file that only this user, or the administrator, can have written. Unset
/// for any other, for a link, for one over `most_bytes`, and if it cannot be read.
std::optional<std::string> read_trusted_file(const std::filesystem::path& path,
                                             uint64_t most_bytes);

/// Makes the folder, closed to other users, if need be. False if it, or a link in its place, is
/// another user's.
bool make_own_folder(const std::filesystem::path& folder);

/// Writes a new file, closed to other users, whose path is `prefix` and a few random characters.
/// If that fails, nothing is left of it.
std::optional<std::filesystem::path> write_unique_file(const std::filesystem::path& prefix,
                                                       std::string_view bytes);

/// Likewise, makes a new folder. If that fails, `last_error` says why.
std::optional<std::filesystem::path> make_unique_folder(const std::filesystem::path& prefix);

}  // namespace headrace::os
