#pragma once

#include "compat/providers.h"
#include "headrace/save.h"

namespace headrace::compat {

/// Serves `optimized_model_filepath`. What headrace compiles is not ONNX, so it saves a copy.
void save_optimized_model(const ModelFileOrBytes& source, const std::filesystem::path& target,
                          const ConfigEntries& config);

}  // namespace headrace::compat
