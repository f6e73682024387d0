// Between the part of `File` that all systems share and each system's own.
#pragma once

#include <optional>
#include <string_view>

#include "base/os/file.h"

namespace headrace::os {

// If there is none, `last_error` says why.
std::optional<FileVersion> version_of(int descriptor);
std::optional<FileVersion> version_of(const std::filesystem::path& path);

/// Whether a write may be under way that will show in the file's version only later.
bool may_have_unseen_writes(int descriptor);

/// Whether a write might still get the same time, on a file system such as FAT that rounds them.
bool is_within_coarse_tick(const FileVersion& version);
bool has_changed_within(const FileVersion& version, int seconds);

[[noreturn]] void cannot_read(const std::filesystem::path& path, std::string_view reason);

}  // namespace headrace::os
