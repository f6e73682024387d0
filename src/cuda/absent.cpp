#include "base/fail.h"
#include "cuda/backend.h"

namespace headrace::cuda {
namespace {

constexpr const char* kProblem =
    "headrace was built without CUDA; install the CUDA toolkit's headers and build it again";

[[noreturn]] void refuse() { fail(ErrorKind::device, "CUDA is not available: {}", kProblem); }

}  // namespace

std::unique_ptr<plan::Backend> make_backend(int /*device*/, bool /*use_tf32*/) { refuse(); }

// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is the real back end's.
Tensor allocate(int /*device*/, DType /*dtype*/, std::vector<int64_t> /*shape*/) { refuse(); }

void copy(const Tensor& /*source*/, const Tensor& /*target*/) { refuse(); }

void describe(SystemInfo& info) { info.cuda_problem = kProblem; }

}  // namespace headrace::cuda
