#pragma once

#include <filesystem>

#include "model_config.pb.h"
#include "repository/config_file.h"

namespace headrace::server {

/// TYPE_INVALID for a type that the protocol lacks.
inference::DataType to_data_type(DType dtype);
/// `tensor` names what has the type, for the error if it is unset.
DType to_dtype(inference::DataType type, const std::string& tensor);

inline Shape to_shape(const google::protobuf::RepeatedField<int64_t>& dims) {
  return {dims.begin(), dims.end()};
}

/// Adds what the model declares and the configuration leaves out.
void auto_complete(inference::ModelConfig& config, const Declared& declared,
                   const Completion& completion);

/// Lets `dims: [1]` stand for a scalar, as Triton requires of a model without batching.
void reshape_scalars(inference::ModelConfig& config, const Declared& declared);

/// Notes in `plain` where a tensor may differ from what the model declares. `written` is the
/// configuration before it was completed.
void note_differences(const inference::ModelConfig& written, const Declared& declared,
                      ModelConfig& plain);

/// Refuses a configuration whose tensors the model would not take or make.
void check_against(const inference::ModelConfig& config, const Declared& declared);

/// Checks the message on its own terms, and reads the files that it names from `folder`.
ModelConfig to_plain(std::shared_ptr<const inference::ModelConfig> message,
                     const std::filesystem::path& folder);

/// Those parts of `to_plain` that concern the scheduler.
void read_scheduler(const inference::ModelConfig& message, const std::filesystem::path& folder,
                    ModelConfig& config);

std::vector<EnsembleStep> read_steps(const inference::ModelConfig& message);

}  // namespace headrace::server
