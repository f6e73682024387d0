#include "cuda/driver/driver.h"

#include <array>
#include <atomic>
#include <cstdlib>

#include "base/fail.h"
#include "base/os/names.h"
#include "base/os/process.h"

namespace headrace::cuda {
namespace {

constexpr int kOldestDriver = 12030;  // The first with programmatic edges in graphs.

std::atomic<bool> is_forked_child =
    false;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

[[noreturn]] void refuse_forked_child() {
  fail(ErrorKind::device,
       "CUDA cannot be used in a process forked after its parent used it; start workers with "
       "'spawn'");
}

std::string explain(const Driver& api, CUresult result) {
  const char* name = "an unknown error";
  const char* meaning = "";
  api.cuGetErrorName(result, &name);
  api.cuGetErrorString(result, &meaning);
  return text("{} ({})", meaning != nullptr ? meaning : "", name != nullptr ? name : "unknown");
}

std::string remedy_at_start(CUresult result, const std::string& path) {
  switch (result) {
    case CUDA_ERROR_NO_DEVICE:
      return "; check CUDA_VISIBLE_DEVICES, and that the container has a GPU";
    case CUDA_ERROR_STUB_LIBRARY:
      return text("; {} is only for linking, so take its folder off LD_LIBRARY_PATH", path);
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
    case CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE:
      return text(
          "; {} does not match the kernel's module, so reboot after an update, or take a "
          "cuda-compat "
          "folder off the library path",
          path);
    default: return "";
  }
}

// Until the driver has started, `driver_gate` has no handler that runs before the driver's own.
constinit ExitGate start_gate;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

[[gnu::constructor]] void close_start_gate_at_exit() {
  at_start_of_exit([] { start_gate.close(); });
}

Driver open_driver() {
  const ExitGate::Pass pass(start_gate);
  const auto library = Library::find(std::array<std::string, 1>{os::kNames.cuda_driver});
  if (!library) {
    throw NoGpu(text(
        "the NVIDIA driver ({}) was not found; install it, or start the container with GPU access",
        os::kNames.cuda_driver));
  }
  return Driver(*library);
}

}  // namespace

Driver::Driver(const Library& library) : path(library.path().string()) {
  HEADRACE_BIND_FUNCTION(cuDriverGetVersion)
  cuDriverGetVersion(&version);
  if (version < kOldestDriver) {
    fail(ErrorKind::device, "the NVIDIA driver supports CUDA {}.{}, but 12.3 is needed; update it",
         version / 1000, version % 1000 / 10);
  }
  HEADRACE_DRIVER_FUNCTIONS(HEADRACE_BIND_FUNCTION)
  if (const CUresult result = cuInit(0); result != CUDA_SUCCESS) {
    if (result == CUDA_ERROR_NOT_INITIALIZED) refuse_forked_child();  // Another library used it.
    const std::string problem = text("the NVIDIA driver did not start: {}{}",
                                     explain(*this, result), remedy_at_start(result, path));
    if (result == CUDA_ERROR_NO_DEVICE) throw NoGpu(problem);
    throw Error(ErrorKind::device, problem);
  }
  cuDeviceGetCount(&device_count);
  if (device_count == 0) throw NoGpu("the NVIDIA driver finds no GPU");
  os::call_in_forked_children([] { is_forked_child = true; });
  // Registered after the driver's own handlers, so that it runs before them.
  std::atexit([] { driver_gate().close(); });
}

// Never destroyed, since a model may be dropped at any point of the process's exit.
const Driver& driver() {
  if (is_forked_child) refuse_forked_child();
  static const Driver* const api = new Driver(open_driver());
  return *api;
}

ExitGate& driver_gate() {
  static constinit ExitGate gate;
  return gate;
}

void check(CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS) return;
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorKind::out_of_memory : ErrorKind::device,
       "cannot {} on the GPU: {}", action, explain(driver(), result));
}

}  // namespace headrace::cuda
