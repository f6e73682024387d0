#include "base/os/exec.h"

#include <iostream>

#include "base/os/names.h"
#include "base/os/process.h"
#include "commands.h"
#include "reject.h"
#include "report.h"

namespace headrace::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kCannotRun = 126, kNotFound = 127;  // As in a shell.

/// Puts `item` first in a variable that holds a list.
void prepend(os::Environment& changes, const char* name, const std::string& item) {
  const std::string items = os::environment_variable(name).value_or("");
  const char separator = os::kNames.list_separator;
  if ((items + separator).starts_with(item + separator)) return;
  changes[name] = items.empty() ? item : item + separator + items;
}

void redirect_loader(os::Environment& changes, const fs::path& audit) {
  // The loader would go on without it, and so on ONNX Runtime.
  if (!exists(audit)) reject("'{}' is missing; install headrace again", audit.string());
  prepend(changes, "LD_AUDIT", audit.string());
  // An audited process sizes its static TLS before it has seen its libraries. Allocators such as
  // jemalloc need more than glibc's default reserve. A later setting, the user's, overrides this.
  prepend(changes, "GLIBC_TUNABLES", "glibc.rtld.optional_static_tls=16384");
}

}  // namespace

fs::path ort_folder() {
  const fs::path folder = os::executable_path().parent_path();
  return exists(folder / "ort") ? folder / "ort" : folder.parent_path() / "lib/ort";
}

int exec(const std::vector<std::string>& command) {
  const fs::path folder = ort_folder();
  os::Environment changes;
  if (os::kNames.audit_module != nullptr) {
    redirect_loader(changes, folder / os::kNames.audit_module);
  } else if (!fs::path(command.front()).filename().string().starts_with("py")) {
    std::cerr << fmt::format(
        "headrace: here only Python's `import onnxruntime` is redirected; give other programs a "
        "copy of '{}'\n",
        (folder / os::kNames.ort_library).string());
  }
  if (const char separator = os::kNames.list_separator;
      folder.string().find(separator) != std::string::npos)
    reject("the loader cannot use '{}', since it has a {}; move headrace", folder.string(),
           separator == ':' ? "colon" : "semicolon");
  prepend(changes, "PYTHONPATH", folder.string());

  const os::ExecFailure failure = os::replace_process(command, changes);
  std::cerr << for_terminal(
      fmt::format("headrace: cannot run '{}': {}\n", command.front(), failure.reason));
  return failure.is_absent ? kNotFound : kCannotRun;
}

}  // namespace headrace::cli
