#include "base/fail.h"
#include "cuda/backend.h"

namespace headrace::cuda {
namespace {

constexpr const char* kProblem =
    "headrace was built without CUDA; install the CUDA toolkit's headers and build it again";

[[noreturn]] void refuse() { fail(ErrorKind::device, "CUDA is not available: {}", kProblem); }

}  // namespace

std::unique_ptr<plan::Backend> make_backend(int /*device*/, const SessionOptions& /*options*/) {
  refuse();
}

// NOLINTBEGIN(performance-unnecessary-value-param): the signatures are the real back end's.
Tensor allocate(int /*device*/, DType /*dtype*/, std::vector<int64_t> /*shape*/) { refuse(); }

Tensor allocate_pinned(int /*device*/, DType /*dtype*/, std::vector<int64_t> /*shape*/) {
  refuse();
}
// NOLINTEND(performance-unnecessary-value-param)

Tensor open_shared_memory(int /*device*/, std::span<const std::byte> /*handle*/, size_t /*bytes*/) {
  refuse();
}

void copy(const Tensor& /*source*/, const Tensor& /*target*/) { refuse(); }

void require_usable_elsewhere(int /*device*/, Stream /*stream*/) { refuse(); }

void synchronize(int /*device*/, std::optional<Stream> /*stream*/) { refuse(); }

void check_health(int /*device*/) { refuse(); }

TraceRange::TraceRange(const char* /*name*/) {}

TraceRange::~TraceRange() = default;

void describe(SystemInfo& info) { info.cuda_problem = kProblem; }

}  // namespace headrace::cuda
