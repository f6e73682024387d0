// The input is a .npy file, or a .npz archive if it starts as one. What is read must also survive
// being written and read again.
#include <cstring>

#include "cli/npz.h"
#include "fuzzing.h"

namespace headrace::fuzzing {
namespace {

std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), tensor.byte_count()};
}

Tensor read_npy(std::string_view bytes) {
  const auto read_next = [&](void* target, size_t count) {
    if (count > bytes.size()) report("more is read than the file holds");
    std::memcpy(target, bytes.data(), count);
    bytes.remove_prefix(count);
  };
  return cli::read_npy({"the input", bytes.size(), read_next});
}

}  // namespace

void fuzz(std::string_view input) {
  std::vector<cli::NamedTensor> arrays;
  try {
    arrays = input.starts_with("PK") ? cli::read_npz(write_scratch("input.npz", input))
                                     : std::vector<cli::NamedTensor>{{"", read_npy(input)}};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid_argument) report(error.what());
  }
  for (const auto& [name, tensor] : arrays) {
    if (!cli::fits_npy(tensor.dtype())) continue;
    const Tensor again = read_npy(cli::npy_header(tensor).append(bytes_of(tensor)));
    if (again.dtype() != tensor.dtype() || again.shape() != tensor.shape() ||
        bytes_of(again) != bytes_of(tensor)) {
      report("an array changes when it is written and read");
    }
  }
}

}  // namespace headrace::fuzzing
