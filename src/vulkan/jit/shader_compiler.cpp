#include "vulkan/jit/shader_compiler.h"

#include <shaderc/shaderc.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <system_error>
#include <vector>

#include "base/fail.h"
#include "base/os/library.h"
#include "base/os/names.h"
#include "base/os/process.h"
#include "vulkan/driver/api.h"

namespace headrace::vulkan {
namespace {

namespace fs = std::filesystem;

// clang-format off
#define HEADRACE_SHADERC_FUNCTIONS(X) \
  X(compiler_initialize) X(compile_into_spv) X(compile_into_preprocessed_text) \
  X(compile_options_initialize) X(compile_options_set_target_env) \
  X(compile_options_set_include_callbacks) X(compile_options_set_suppress_warnings) \
  X(result_release) X(result_get_compilation_status) X(result_get_error_message) \
  X(result_get_bytes) X(result_get_length)
// clang-format on

/// An empty path stands for the loader's own search.
std::vector<fs::path> search_folders() {
  if (const auto chosen = os::secure_environment_variable("HEADRACE_SHADERC_DIR"))
    return {fs::path(*chosen)};
  std::vector<fs::path> folders;
  const fs::path self = os::path_of_address(reinterpret_cast<const void*>(&search_folders));
  // In the Python package, the stand-in for ONNX Runtime lies one folder down.
  for (const char* bundled : {"shaderc", "../shaderc"}) {
    if (!self.empty()) folders.push_back((self.parent_path() / bundled).lexically_normal());
  }
#ifdef HEADRACE_BUILDS_SHADERC_DIR
  folders.emplace_back(HEADRACE_BUILDS_SHADERC_DIR);
#endif
  for (const char* variable : {"CONDA_PREFIX", "VULKAN_SDK"}) {
    if (const auto root = os::secure_environment_variable(variable))
      folders.push_back(fs::path(*root) / "lib");
  }
  folders.emplace_back();
  return folders;
}

os::Library open_shaderc() {
  std::string refusal;
  for (const fs::path& folder : search_folders()) {
    for (const char* name : os::kNames.shaderc) {
      os::Library::Failure failure;
      if (const auto opened = os::Library::try_open(folder / name, &failure)) return *opened;
      if (refusal.empty() && !failure.is_absent) refusal = failure.reason;
    }
  }
  fail(ErrorKind::device,
       "the shader compiler ({}) {}; install shaderc, as from conda-forge, or set "
       "HEADRACE_SHADERC_DIR to its folder",
       os::kNames.shaderc.front(),
       refusal.empty() ? "was not found" : "cannot be loaded: " + refusal);
}

class Shaderc {
 public:
  Shaderc() {
    const os::Library library = open_shaderc();
    path = library.path();
    const auto bind = [&]<class Function>(Function& function, const char* name) {
      function = library.function<Function>(name);
      if (function == nullptr) fail(ErrorKind::device, "{} lacks {}", path.string(), name);
    };
#define HEADRACE_BIND(name) bind(name, "shaderc_" #name);
    HEADRACE_SHADERC_FUNCTIONS(HEADRACE_BIND)
#undef HEADRACE_BIND
    compiler_ = compiler_initialize();
    options_ = compile_options_initialize();
    compile_options_set_target_env(options_, shaderc_target_env_vulkan,
                                   shaderc_env_version_vulkan_1_2);
    compile_options_set_suppress_warnings(options_);
    compile_options_set_include_callbacks(
        options_, resolve_include, [](void*, shaderc_include_result*) {}, this);
    close_gate_before_newest_statics();

    // It does not tell its version.
    std::error_code ignored;
    key = key_of(path.string(), fs::file_size(path, ignored));
    for (const auto& [name, text] : kernel_headers()) {
      key = key_of(key, name, text);
      headers_[name] = {name, std::strlen(name), text, std::strlen(text)};
    }
  }

  struct Output {
    bool has_succeeded;
    std::string bytes;  ///< Or else the messages.
  };

  /// With one of the `compile_into` functions.
  Output run(decltype(&shaderc_compile_into_spv) compile, const std::string& name,
             const std::string& source) const {
    const ExitGate::Pass pass(exit_gate());
    const std::unique_ptr<shaderc_compilation_result, decltype(result_release)> result(
        compile(compiler_, source.data(), source.size(), shaderc_compute_shader, name.c_str(),
                "main", options_),
        result_release);
    if (!result) fail(ErrorKind::out_of_memory, "the shader compiler is out of memory");
    if (result_get_compilation_status(result.get()) != shaderc_compilation_status_success)
      return {false, result_get_error_message(result.get())};
    return {true, {result_get_bytes(result.get()), result_get_length(result.get())}};
  }

#define HEADRACE_DECLARE(name) decltype(&shaderc_##name) name = nullptr;
  HEADRACE_SHADERC_FUNCTIONS(HEADRACE_DECLARE)
#undef HEADRACE_DECLARE
  fs::path path;
  Key key;  ///< Of the library and the headers.

 private:
  static shaderc_include_result* resolve_include(void* erased, const char* name, int /*type*/,
                                                 const char* /*includer*/, size_t /*depth*/) {
    auto& self = *static_cast<Shaderc*>(erased);
    const auto found = self.headers_.find(name);
    return found == self.headers_.end() ? &self.no_header_ : &found->second;
  }

  shaderc_compiler_t compiler_ = nullptr;
  shaderc_compile_options_t options_ = nullptr;
  std::map<std::string, shaderc_include_result, std::less<>> headers_;
  shaderc_include_result no_header_{"", 0, "no such file", std::strlen("no such file")};
};

const Shaderc& shaderc() {
  const ExitGate::Pass pass(exit_gate());
  static const Shaderc* const instance = new Shaderc;
  return *instance;
}

}  // namespace

SystemInfo::Library describe_shader_compiler() { return {"shaderc", "", shaderc().path.string()}; }

bool compiles_cooperative_matrices() {
  constexpr const char* kProbe =
      "#version 460\n#ifndef GL_KHR_cooperative_matrix\n#error\n#endif\n";
  const ExitGate::Pass pass(exit_gate());
  static const bool answer =
      shaderc().run(shaderc().compile_into_preprocessed_text, "probe", kProbe).has_succeeded;
  return answer;
}

std::string compile_shader(const gpu::Recipe& recipe) {
  auto [has_succeeded, bytes] =
      shaderc().run(shaderc().compile_into_spv, recipe.name, recipe.source);
  if (has_succeeded) return std::move(bytes);
  fail(ErrorKind::device, "{} cannot compile {}:\n{}", shaderc().path.string(), recipe.name, bytes);
}

Key key_of_shader(const gpu::Recipe& recipe) { return key_of(recipe.source, shaderc().key); }

}  // namespace headrace::vulkan
