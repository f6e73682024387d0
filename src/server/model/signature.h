#pragma once

#include "model/config.h"
#include "model/request.h"

namespace headrace::server {

/// Checks a request's inputs against the configuration, counts its rows, and gives the inputs the
/// shapes that the model takes.
void accept_inputs(const ModelConfig& config, Request& request);

const TensorSpec& require_input(const ModelConfig& config, std::string_view name);
const TensorSpec& require_output(const ModelConfig& config, std::string_view name);

/// Applies the input's `reshape`.
Tensor as_model_takes(const ModelConfig& config, const TensorSpec& input, const Tensor& tensor);
/// Checks an output against the configuration, and undoes its `reshape`.
Tensor as_client_sees(const ModelConfig& config, const TensorSpec& output, const Tensor& tensor);

}  // namespace headrace::server
