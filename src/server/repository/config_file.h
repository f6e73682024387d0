#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "headrace/session.h"
#include "model/config.h"
#include "python/launch.h"

namespace headrace::server {

/// What an ONNX file declares.
struct Declared {
  std::vector<TensorInfo> inputs, defaulted_inputs, outputs;
};

struct Completion {
  bool enabled = true;
  int default_batch_size = 0;
  /// Is asked only if the model's shapes alone would make its first axis a batch.
  std::function<RowMixing()> row_mixing = nullptr;
};

struct Placement {
  Device device;
  int instances;
};

/// What a configuration's defaults depend on.
struct Surroundings {
  std::vector<int> gpus;    ///< Those that can be used.
  std::string gpu_problem;  ///< Why the others cannot, or why there is none.
  Device::Kind gpu_kind = Device::Kind::cuda;
  bool has_python_file = false;
};

/// A configuration as it was written, with the defaults that need no look at the model.
class ConfigFile {
 public:
  enum class Syntax : bool { pbtxt, json };

  /// An empty `text` leaves everything to auto-completion.
  ConfigFile(const std::string& model_name, const std::string& text, Syntax syntax,
             const Surroundings& surroundings);

  /// Empty unless it is an ensemble.
  std::vector<EnsembleStep> steps() const;
  /// Those of `available`, which ascend, that the version policy serves.
  std::vector<int64_t> choose_versions(std::vector<int64_t> available) const;
  bool is_python() const;
  const std::string& model_filename() const;
  std::vector<std::string> operator_libraries() const;
  /// Empty if it is not set.
  std::string parameter(const std::string& key) const;
  /// The fields that say which code runs, each with its value.
  std::vector<std::pair<std::string, std::string>> code_references() const;
  std::vector<Placement> placements() const;
  std::vector<python::Placement> python_placements() const;
  std::string to_json() const;
  /// `options` as the model's parameters change them.
  SessionOptions apply_parameters(SessionOptions options) const;

  /// The paths of the fields that are set and have no effect.
  std::vector<std::string> ignored_fields() const;

  /// Fills in from the model, and checks against it. Only an ONNX file declares anything.
  ModelConfig complete(const Declared& declared, const Completion& completion,
                       const std::filesystem::path& folder) const;

 private:
  std::shared_ptr<const inference::ModelConfig> message_;
  Device::Kind gpu_kind_;
};

/// As the configuration call gives it.
std::string to_json(const inference::ModelConfig& message);

}  // namespace headrace::server
