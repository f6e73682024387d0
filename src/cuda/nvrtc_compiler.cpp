#include "cuda/nvrtc_compiler.h"

#include <nvrtc.h>

#include <array>
#include <cstdlib>
#include <memory>
#include <vector>

#include "base/fail.h"
#include "base/process.h"
#include "cuda/library.h"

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

struct Nvrtc {
  HEADRACE_NVRTC_FUNCTIONS(HEADRACE_DECLARE_FUNCTION)

  std::string path;
  int major = 0;
  int minor = 0;
  Key headers_key;

  Nvrtc() {
    const auto found =
        Library::find(std::array<std::string, 2>{"libnvrtc.so.13", "libnvrtc.so.12"});
    if (!found) {
      fail(ErrorKind::device,
           "NVRTC (libnvrtc.so.13) was not found; install it with `pip install nvidia-cuda-nvrtc`, "
           "or set CUDA_HOME");
    }
    const Library& library = *found;
    HEADRACE_NVRTC_FUNCTIONS(HEADRACE_BIND_FUNCTION)
    path = library.path();
    nvrtcVersion(&major, &minor);
    at_start_of_exit(close_gate);
    std::atexit(close_gate);
    library.load_companions(text("libnvrtc-builtins.so.{}.{}", major, minor));
    for (const KernelHeader& header : kernel_headers())
      headers_key = key_of(headers_key, header.name, header.text);
  }
};

const Nvrtc& nvrtc() {
  static const Nvrtc* const api = new Nvrtc;
  return *api;
}

std::vector<std::string> options_for(const Recipe& recipe, CodeTarget target) {
  // Only Hopper's own target has the warpgroup instructions.
  const char* suffix = target.compute_capability == 90 ? "a" : "";
  std::vector<std::string> options{
      text("--gpu-architecture={}_{}{}", target.portable ? "compute" : "sm",
           target.compute_capability, suffix),
      text("-DHEADRACE_INDEX={}", recipe.wide_index ? "long" : "int"), "--std=c++20",
      "--device-as-default-execution-space", "--disable-warnings"};
  if (nvrtc().major * 100 + nvrtc().minor >= 1204) options.emplace_back("--minimal");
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

Key key_of_kernel(const Recipe& recipe, CodeTarget target) {
  return key_of(recipe.source, options_for(recipe, target), nvrtc().headers_key, nvrtc().major,
                nvrtc().minor);
}

std::string compile_kernel(const Recipe& recipe, CodeTarget target) {
  const Nvrtc& api = nvrtc();
  const ExitGate::Pass pass(gate);
  std::vector<const char*> names, texts, options;
  for (const KernelHeader& header : kernel_headers()) {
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
