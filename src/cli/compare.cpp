// ONNX Runtime is installed as a Python package, so the Python package's _compare.py does the
// measuring. This settles the inputs, as for every other command, and hands over to it.
#include <random>

#include "base/os/exec.h"
#include "base/os/names.h"
#include "base/os/process.h"
#include "commands.h"
#include "npy.h"
#include "progress.h"
#include "reject.h"
#include "report.h"

namespace headrace::cli {
namespace {

namespace fs = std::filesystem;

/// Only its owner may enter it. The script removes it, unless this process never gets that far.
class InputFolder {
 public:
  InputFolder()
      : path_(fs::temp_directory_path() / fmt::format("headrace-{:x}", std::random_device()())) {
    if (!fs::create_directory(path_)) reject("'{}' already exists", path_.string());
    fs::permissions(path_, fs::perms::owner_all);
  }
  InputFolder(const InputFolder&) = delete;
  InputFolder& operator=(const InputFolder&) = delete;
  ~InputFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

/// Writes the inputs to 0.npy and so on, and returns the script's instructions.
std::string prepare_job(const ModelArguments& arguments, const CompareOptions& options,
                        Format format, const fs::path& folder) {
  const Progress progress("loading");
  const Session session = Session::from_file(arguments.model, arguments.options);
  if (session.device() == Device::cpu() && arguments.options.precision != DType::f32)
    reject("compare takes --precision only on a GPU");
  const Inputs inputs = describe_inputs(session, arguments);
  const NamedTensors tensors = make_tensors(session, inputs);
  for (int index = 0; const auto& [name, tensor] : tensors) {
    if (!fits_npy(tensor.dtype())) {
      reject(
          "input '{}' is of type {}, but compare passes on only NumPy's real numbers and booleans",
          name, to_string(tensor.dtype()));
    }
    const fs::path file = folder / fmt::format("{}.npy", index++);
    if (!write_npy(file, tensor)) reject("cannot write '{}'", file.string());
  }
  return json_line([&](JsonWriter& json) {
    json.key("device").value(to_string(session.device()));
    json.key("threads").value(arguments.options.threads);
    json.key("precision").value(to_string(arguments.options.precision));
    json.key("seconds").value(options.seconds);
    if (options.tolerance) json.key("tolerance").value(*options.tolerance);
    json.key("shape_advice").value(shape_advice(inputs));
    json.key("prints_json").value(format == Format::json);
    write_inputs(json, tensors, inputs);
  });
}

}  // namespace

void compare(const ModelArguments& arguments, const CompareOptions& options, Format format) {
  const fs::path script = os::executable_path().replace_filename("_compare.py");
  if (!exists(script)) reject("compare is part of the Python package; install that with pip");
  const InputFolder folder;
  const std::string job = prepare_job(arguments, options, format, folder.path());
  const std::string python =
      os::environment_variable("HEADRACE_PYTHON").value_or(os::kNames.python);
  const os::ExecFailure failure = os::replace_process(
      {python, script.string(), arguments.model.string(), folder.path().string(), job});
  reject("cannot run '{}': {}", python, failure.reason);
}

}  // namespace headrace::cli
