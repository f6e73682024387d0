#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "headrace/session.h"
#include "model/config.h"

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

/// The GPUs that can be used, or else why none can.
struct Gpus {
  int count = 0;
  std::string problem;
};

/// A configuration as it was written, with the defaults that need no look at the model.
class ConfigFile {
 public:
  enum class Syntax : bool { pbtxt, json };

  /// An empty `text` leaves everything to auto-completion.
  ConfigFile(const std::string& model_name, const std::string& text, Syntax syntax,
             const Gpus& gpus);

  /// Empty unless it is an ensemble.
  std::vector<EnsembleStep> steps() const;
  /// Those of `available`, which ascend, that the version policy serves.
  std::vector<int64_t> choose_versions(std::vector<int64_t> available) const;
  const std::string& model_filename() const;
  std::vector<std::string> operator_libraries() const;
  std::vector<Placement> placements() const;
  /// `options` as the model's parameters change them.
  SessionOptions apply_parameters(SessionOptions options) const;

  /// The paths of the fields that are set and have no effect.
  std::vector<std::string> ignored_fields() const;

  /// Fills in from the model, and checks against it. An ensemble declares nothing.
  ModelConfig complete(const Declared& declared, const Completion& completion,
                       const std::filesystem::path& folder) const;

 private:
  std::shared_ptr<const inference::ModelConfig> message_;
};

}  // namespace headrace::server
