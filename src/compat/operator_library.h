#pragma once

#include <filesystem>
#include <vector>

#include "headrace/custom_operator.h"

/// Loads a library that exports ONNX Runtime's `RegisterCustomOps`, and appends its operators.
/// Python and the server look this up in libheadrace_ort.so. It throws `headrace::Error`.
extern "C" HEADRACE_API void headrace_load_operator_library(
    const std::filesystem::path& path, std::vector<headrace::CustomOperator>& operators);
