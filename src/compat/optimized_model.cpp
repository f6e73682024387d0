#include "compat/optimized_model.h"

namespace headrace::compat {

void save_optimized_model(const ModelFileOrBytes& source, const std::filesystem::path& target,
                          const ConfigEntries& config) {
  const auto format = config.find("session.save_model_format");
  if (format != config.end() ? format->second == "ORT" : target.extension() == ".ort") {
    throw Error(ErrorKind::unsupported, "headrace cannot save '" + target.string() +
                                            "' in ONNX Runtime's .ort format; name a .onnx file");
  }
  SessionOptions loading;
  apply_session_config(config, loading);
  SaveOptions options{.external_data_folder = loading.external_data_folder};
  const auto data_file = config.find("session.optimized_model_external_initializers_file_name");
  if (data_file != config.end()) options.data_file = data_file->second;
  save_model(source, target, options);
}

}  // namespace headrace::compat
