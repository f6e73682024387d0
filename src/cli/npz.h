#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "npy.h"

namespace headrace::cli {

/// Reads what `numpy.savez` and `numpy.savez_compressed` write.
std::vector<NamedTensor> read_npz(const std::filesystem::path& path);

/// Returns false if the file could not be written.
[[nodiscard]] bool write_npz(const std::filesystem::path& path,
                             std::span<const NamedTensor> tensors);

/// Whether an entry of this name would keep it, and stay in the folder that it is unpacked into.
bool fits_npz(std::string_view name);

}  // namespace headrace::cli
