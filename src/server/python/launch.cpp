#include "python/launch.h"

#include "base/os/file.h"
#include "base/os/process.h"
#include "support/failure.h"

namespace headrace::server::python {
namespace {

namespace fs = std::filesystem;

void prepend(os::Environment& changes, const char* name, const fs::path& folder) {
  const std::string rest = os::environment_variable(name).value_or("");
  changes[name] = rest.empty() ? folder.string() : folder.string() + ':' + rest;
}

/// Makes the command run in a conda or virtual environment, with that environment's Python.
void enter(os::Command& command, const fs::path& environment) {
  const fs::path python = environment / "bin/python";
  if (!fs::exists(python)) reject("the environment of EXECUTION_ENV_PATH has no bin/python");
  command.words.front() = python;
  command.changes["PYTHONHOME"] = "";
  command.changes["PYTHONNOUSERSITE"] = "1";
  prepend(command.changes, "PATH", environment / "bin");
  const fs::path activate = environment / "bin/activate";
  if (fs::exists(activate)) {
    // The script must not take the command for its own arguments.
    constexpr const char* kScript =
        R"(words=("$@"); set --; . "${words[0]}"; exec "${words[@]:1}")";
    command.words.insert(command.words.begin(), {"bash", "-c", kScript, "bash", activate});
  }
  prepend(command.changes, "LD_LIBRARY_PATH", environment / "lib");
}

}  // namespace

void Interpreters::choose_for(Launch& launch, std::string environment) {
  const fs::path start = options_.backend_folder / "start_instance.py";
  if (!fs::exists(start)) reject("{} is missing; install headrace again", quote(start.string()));
  // -B, since Python would take stale bytecode for a file that is rewritten within a second. The
  // model's name is only for those who list processes.
  launch.command = {{options_.executable, "-B", "-u", start, launch.model},
                    {{"HEADRACE_ADMIN_TOKEN", ""}}};
  if (environment.empty()) return;

  constexpr std::string_view kModelFolder = "$$TRITON_MODEL_DIRECTORY";
  if (environment.starts_with(kModelFolder))
    environment.replace(0, kModelFolder.size(), launch.folder.string());
  const fs::path path = fs::absolute(environment);
  if (fs::is_directory(path)) return enter(launch.command, path);
  enter(launch.command, launch.temporary_folders.emplace_back(unpacked(path))->path());
}

std::shared_ptr<const TemporaryFolder> Interpreters::unpacked(const fs::path& archive) {
  const std::optional<std::string> stamp = os::change_stamp(archive);
  if (!stamp) reject("EXECUTION_ENV_PATH is {}, which does not exist", quote(archive.string()));
  const std::scoped_lock lock(mutex_);
  std::erase_if(unpacked_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<const TemporaryFolder>& known = unpacked_[fs::canonical(archive).string() + *stamp];
  if (auto folder = known.lock()) return folder;
  auto folder = std::make_shared<const TemporaryFolder>();
  const os::Command tar{{"tar", "--no-same-owner", "-xf", archive, "-C", folder->path()}};
  if (const auto ending = os::ChildProcess(tar).wait(); !ending.succeeded)
    reject("cannot unpack {}: tar {}", quote(archive.string()), ending.description);
  known = folder;
  return folder;
}

}  // namespace headrace::server::python
