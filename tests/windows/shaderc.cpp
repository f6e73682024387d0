// A shaderc.dll for wine, which has Linux's glslc do the work. It spares the tests a cross-build of
// the real one. GLSLC and KERNELS are that program and the folder of headrace's includes.
#include <shaderc/shaderc.h>
#include <windows.h>

#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>
#include <string>
#include <vector>

struct shaderc_compilation_result {
  bool has_succeeded;
  std::string bytes;
};

namespace {

shaderc_compilation_result* compile(std::string_view source, const char* mode) {
  const std::string input = "/tmp/headrace-shader-" + std::to_string(std::random_device()());
  const std::string output = input + ".out";
  std::ofstream(input, std::ios::binary) << source;
  const std::vector<const char*> words{
      GLSLC,   mode, "-w",           "-fshader-stage=compute", "-I",
      KERNELS, "-o", output.c_str(), "--target-env=vulkan1.2", input.c_str(),
      nullptr};
  const auto spawn = reinterpret_cast<LONG (*)(const char* const*, int)>(
      GetProcAddress(GetModuleHandleW(L"ntdll.dll"), "__wine_unix_spawnvp"));
  auto* result = new shaderc_compilation_result{spawn(words.data(), /*wait=*/1) == 0, {}};
  result->bytes.assign(
      std::istreambuf_iterator<char>(std::ifstream(output, std::ios::binary).rdbuf()), {});
  for (const std::string& file : {input, output}) std::filesystem::remove(file);
  return result;
}

}  // namespace

#define COMPILE(name, mode)                                                              \
  shaderc_compilation_result_t name(shaderc_compiler_t, const char* source, size_t size, \
                                    shaderc_shader_kind, const char*, const char*,       \
                                    shaderc_compile_options_t) {                         \
    return compile({source, size}, mode);                                                \
  }
COMPILE(shaderc_compile_into_spv, "-c")
COMPILE(shaderc_compile_into_preprocessed_text, "-E")

shaderc_compiler_t shaderc_compiler_initialize() { return nullptr; }
shaderc_compile_options_t shaderc_compile_options_initialize() { return nullptr; }
void shaderc_compile_options_set_target_env(shaderc_compile_options_t, shaderc_target_env,
                                            uint32_t) {}
void shaderc_compile_options_set_suppress_warnings(shaderc_compile_options_t) {}
void shaderc_compile_options_set_include_callbacks(shaderc_compile_options_t,
                                                   shaderc_include_resolve_fn,
                                                   shaderc_include_result_release_fn, void*) {}

void shaderc_result_release(shaderc_compilation_result_t result) { delete result; }
shaderc_compilation_status shaderc_result_get_compilation_status(
    shaderc_compilation_result_t result) {
  return result->has_succeeded ? shaderc_compilation_status_success
                               : shaderc_compilation_status_compilation_error;
}
const char* shaderc_result_get_error_message(shaderc_compilation_result_t) {
  return "glslc failed";
}
const char* shaderc_result_get_bytes(shaderc_compilation_result_t result) {
  return result->bytes.data();
}
size_t shaderc_result_get_length(shaderc_compilation_result_t result) {
  return result->bytes.size();
}
