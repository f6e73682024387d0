#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "headrace/tensor.h"

namespace headrace::cli {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// The bytes of one array in NumPy's format, wherever they are stored.
struct NpySource {
  std::string description;  ///< For messages.
  uint64_t size = 0;
  std::function<void(void* target, size_t count)> read_next;  ///< Throws if it cannot.
};

/// Reads an array of either byte order and either memory order.
Tensor read_npy(const NpySource& source);
Tensor read_npy(const std::filesystem::path& path);

/// What precedes the elements of `tensor` in its .npy form.
std::string npy_header(const Tensor& tensor);

/// Returns false if the file could not be written.
[[nodiscard]] bool write_npy(const std::filesystem::path& path, const Tensor& tensor);

/// Whether an array of this type can be written.
bool fits_npy(DType dtype);

}  // namespace headrace::cli
