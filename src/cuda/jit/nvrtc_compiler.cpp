#include "cuda/jit/nvrtc_compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <vector>

#include "base/fail.h"
#include "base/os/names.h"
#include "base/process.h"
#include "cuda/driver/driver.h"
#include "cuda/driver/gpu.h"
#include "cuda/driver/library.h"

namespace headrace::cuda {
namespace {

// clang-format off
#define HEADRACE_NVRTC_FUNCTIONS(X) \
  X(nvrtcVersion) X(nvrtcGetErrorString) X(nvrtcCreateProgram) X(nvrtcDestroyProgram) \
  X(nvrtcCompileProgram) X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog) \
  X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN) X(nvrtcGetPTXSize) X(nvrtcGetPTX)
// clang-format on

// NVRTC has static objects, some of them made on first use, and crashes once they are destroyed.
constinit ExitGate gate;

void close_gate() { gate.close(); }

[[gnu::constructor]] void close_gate_at_exit() { at_start_of_exit(close_gate); }

/// A driver loads no machine code from a later series than its own.
int newest_usable_series() {
  constexpr int kNewest = 13;
  try {
    return std::min(driver().version / 1000, kNewest);
  } catch (const Error&) {
    return kNewest;  // Compiling needs no driver.
  }
}

std::string remedy() {
  return text("`pip install --upgrade {}`, or set CUDA_HOME to a toolkit",
              newest_usable_series() == 12 ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc");
}

/// Why this copy will not do; empty if it will.
std::string objection_to(const Library& library) {
  HEADRACE_DECLARE_FUNCTION(nvrtcVersion)
  HEADRACE_BIND_FUNCTION(nvrtcVersion)
  int major = 0, minor = 0;
  nvrtcVersion(&major, &minor);
  const std::string which = text("NVRTC {}.{} ({})", major, minor, library.path().string());
  if (major > newest_usable_series())
    return text("{} needs a driver for CUDA {}; update the driver, or run", which, major);
  // 12.3 cannot compile the portable matmul.
  return major == 12 && minor < 4 ? which + " is older than 12.4; run" : "";
}

/// The compute capabilities that this copy has machine code for, in ascending order.
std::vector<int> targets_of(const Library& library) {
  HEADRACE_DECLARE_FUNCTION(nvrtcGetNumSupportedArchs)
  HEADRACE_DECLARE_FUNCTION(nvrtcGetSupportedArchs)
  HEADRACE_BIND_FUNCTION(nvrtcGetNumSupportedArchs)
  HEADRACE_BIND_FUNCTION(nvrtcGetSupportedArchs)
  int count = 0;
  nvrtcGetNumSupportedArchs(&count);
  std::vector<int> targets(count);
  nvrtcGetSupportedArchs(targets.data());
  return targets;
}

/// The compute capability of the machine's newest GPU, if it has any.
std::optional<int> newest_gpu() {
  try {
    int newest = 0;
    for (int index = 0; index < driver().device_count; ++index)
      newest = std::max(newest, Gpu::describe(index).compute_capability);
    return newest;
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// The first copy that has machine code for the GPU; failing that, the first that the driver can
/// use.
Library open_nvrtc() {
  const std::array<std::string, 2> names{os::kNames.nvrtc[0], os::kNames.nvrtc[1]};
  const std::optional<int> gpu = newest_gpu();
  std::optional<Library> first_usable;
  std::string first_objection;
  const auto suits = [&](const Library& copy) {
    if (const std::string objection = objection_to(copy); !objection.empty()) {
      if (first_objection.empty()) first_objection = objection;
      return false;
    }
    if (!first_usable) first_usable = copy;
    return !gpu || std::ranges::binary_search(targets_of(copy), *gpu);
  };
  if (const std::optional<Library> found = Library::find(names, suits)) return *found;
  if (first_usable) return *first_usable;
  if (!first_objection.empty()) fail(ErrorKind::device, "{} {}", first_objection, remedy());
  fail(ErrorKind::device, "NVRTC ({}) was not found; run {}", os::kNames.any_nvrtc, remedy());
}

struct Nvrtc {
  HEADRACE_NVRTC_FUNCTIONS(HEADRACE_DECLARE_FUNCTION)

  std::string path;
  int major = 0;
  int minor = 0;
  std::vector<int> compute_capabilities;
  Key headers_key;

  Nvrtc() {
    const Library library = open_nvrtc();
    HEADRACE_NVRTC_FUNCTIONS(HEADRACE_BIND_FUNCTION)
    path = library.path().string();
    nvrtcVersion(&major, &minor);
    compute_capabilities = targets_of(library);
    std::atexit(close_gate);
    library.load_companions(os::nvrtc_builtins(major, minor));
    for (const gpu::KernelHeader& header : kernel_headers())
      headers_key = key_of(headers_key, header.name, header.text);
  }
};

const Nvrtc& nvrtc() {
  static const Nvrtc* const api = [] {
    const ExitGate::Pass pass(gate);
    return new Nvrtc;
  }();
  return *api;
}

std::vector<std::string> options_for(const gpu::Recipe& recipe, CodeTarget target) {
  // Only Hopper's own target has the warpgroup instructions, and no later GPU runs its PTX.
  const char* suffix = target.compute_capability == 90 && !target.portable ? "a" : "";
  std::vector<std::string> options{
      text("--gpu-architecture={}_{}{}", target.portable ? "compute" : "sm",
           target.compute_capability, suffix),
      text("-DHEADRACE_INDEX={}", recipe.wide_index ? "long long" : "int"),
      "--std=c++20",
      "--device-as-default-execution-space",
      "--disable-warnings",
      "--minimal"};
  // Left to itself, NVRTC changes the stack limit of the whole process.
  options.emplace_back("--modify-stack-limit=false");
  return options;
}

template <class GetSize, class Get>
std::string read_text(nvrtcProgram program, GetSize get_size, Get get) {
  size_t size = 0;
  get_size(program, &size);
  std::string bytes(size, '\0');
  get(program, bytes.data());
  return bytes;
}

}  // namespace

SystemInfo::Library describe_nvrtc() {
  return {"NVRTC", text("{}.{}", nvrtc().major, nvrtc().minor), nvrtc().path};
}

CodeTarget code_target_for(int compute_capability) {
  const std::vector<int>& known = nvrtc().compute_capabilities;
  const auto later = std::ranges::upper_bound(known, compute_capability);
  if (later == known.begin()) {
    fail(ErrorKind::device, "NVRTC {}.{} ({}) cannot compile for compute capability {}.{}",
         nvrtc().major, nvrtc().minor, nvrtc().path, compute_capability / 10,
         compute_capability % 10);
  }
  const int nearest = *std::prev(later);
  return {.compute_capability = nearest, .portable = nearest != compute_capability};
}

Key key_of_kernel(const gpu::Recipe& recipe, CodeTarget target) {
  return key_of(recipe.source, options_for(recipe, target), nvrtc().headers_key, nvrtc().major,
                nvrtc().minor);
}

// Only the main thread's exit is seen coming. Another's runs the latest handlers first, so ours is
// registered again after the objects that NVRTC makes as it first compiles.
void start_nvrtc(CodeTarget target) {
  [[maybe_unused]] static const bool has_started = [&] {
    gpu::Recipe nothing;
    nothing.name = "nothing";
    nothing.source = R"(extern "C" __global__ void nothing() {})";
    compile_kernel(nothing, target);
    return std::atexit(close_gate) == 0;
  }();
}

std::string compile_kernel(const gpu::Recipe& recipe, CodeTarget target) {
  const Nvrtc& api = nvrtc();
  const ExitGate::Pass pass(gate);
  std::vector<const char*> names, texts, options;
  for (const gpu::KernelHeader& header : kernel_headers()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  const std::vector<std::string> option_texts = options_for(recipe, target);
  options.reserve(option_texts.size());
  for (const std::string& option : option_texts) options.push_back(option.c_str());

  nvrtcProgram program = nullptr;
  nvrtcResult result =
      api.nvrtcCreateProgram(&program, recipe.source.c_str(), recipe.name.c_str(),
                             static_cast<int>(names.size()), texts.data(), names.data());
  if (result != NVRTC_SUCCESS)
    fail(ErrorKind::device, "NVRTC did not start: {}", api.nvrtcGetErrorString(result));
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(
      &program, api.nvrtcDestroyProgram);

  result = api.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  if (result != NVRTC_SUCCESS) {
    const std::string log = read_text(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
    fail(ErrorKind::device, "NVRTC {}.{} cannot compile {} for compute capability {}: {}\n{}",
         api.major, api.minor, recipe.name, target.compute_capability,
         api.nvrtcGetErrorString(result), log.c_str());
  }
  return target.portable ? read_text(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX)
                         : read_text(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
}

}  // namespace headrace::cuda
