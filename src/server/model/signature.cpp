#include "model/signature.h"

#include <algorithm>

namespace headrace::server {
namespace {

/// The free sizes of `from` fill those of `to`, in order.
Tensor reshape(const Tensor& tensor, const Shape& from, Shape to) {
  auto free = to.begin();
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != -1) continue;
    free = std::find(free, to.end(), -1);
    *free = tensor.shape()[axis];
  }
  return tensor.reshaped(std::move(to));
}

/// `dims` leaves the batch axis out.
bool has_dims(const ModelConfig& config, const Tensor& tensor, const std::optional<Shape>& dims) {
  const std::span<const int64_t> shape = tensor.shape();
  const size_t batch_axes = config.batches() ? 1 : 0;
  return shape.size() >= batch_axes && (!dims || matches(shape.subspan(batch_axes), *dims));
}

void check_input(const ModelConfig& config, const TensorSpec& spec, const Tensor& tensor) {
  if (tensor.dtype() != spec.dtype) {
    reject("input {} is {}, but model {} takes {}", quote(spec.name), wire_name(tensor.dtype()),
           quote(config.name), wire_name(spec.dtype));
  }
  if (!has_dims(config, tensor, spec.dims)) {
    reject("input {} has shape {}, but model {} takes {}{}", quote(spec.name),
           describe(tensor.shape()), quote(config.name),
           describe(config.with_batch_axis(spec.dims.value_or(Shape()))),
           config.batches() ? ", where the first axis is the batch" : "");
  }
}

int64_t count_rows(const ModelConfig& config, const NamedTensors& inputs) {
  if (!config.batches() || inputs.empty()) return 1;
  const auto& [first_name, first] = *inputs.begin();
  const int64_t rows = first.shape().front();
  for (const auto& [name, tensor] : inputs) {
    if (tensor.shape().front() != rows) {
      reject("input {} has batch size {}, but input {} has {}", quote(name), tensor.shape().front(),
             quote(first_name), rows);
    }
  }
  if (rows < 1 || rows > config.max_batch_size) {
    reject("the batch size is {}, but model {} takes from 1 to {} (its max_batch_size)", rows,
           quote(config.name), config.max_batch_size);
  }
  return rows;
}

const TensorSpec& require(const ModelConfig& config, const std::vector<TensorSpec>& specs,
                          std::string_view role, std::string_view name) {
  const TensorSpec* spec = find_spec(specs, name);
  if (spec == nullptr) {
    reject("model {} has no {} {}; it has {}", quote(config.name), role, quote(name),
           names_of(specs));
  }
  return *spec;
}

}  // namespace

const TensorSpec& require_input(const ModelConfig& config, std::string_view name) {
  return require(config, config.inputs, "input", name);
}

const TensorSpec& require_output(const ModelConfig& config, std::string_view name) {
  return require(config, config.outputs, "output", name);
}

void accept_inputs(const ModelConfig& config, Request& request) {
  for (auto& [name, tensor] : request.inputs) {
    const TensorSpec& spec = require_input(config, name);
    check_input(config, spec, tensor);
    if (spec.reshape || spec.string_as_bytes) tensor = as_model_takes(config, spec, tensor);
  }
  for (const TensorSpec& spec : config.inputs) {
    if (!spec.optional && !request.inputs.contains(spec.name)) {
      reject("input {} of model {} is missing", quote(spec.name), quote(config.name));
    }
  }
  request.rows = count_rows(config, request.inputs);
}

Tensor as_model_takes(const ModelConfig& config, const TensorSpec& input, const Tensor& tensor) {
  if (input.string_as_bytes && tensor.dtype() == DType::string && tensor.element_count() == 1) {
    const std::string& bytes = tensor.elements<std::string>().front();
    return decode_tensor(DType::u8, {std::ssize(bytes)}, bytes);
  }
  if (!input.reshape || !input.dims) return tensor;
  const Shape given = config.with_batch_axis(*input.dims);
  if (!matches(tensor.shape(), given)) return tensor;  // A warm-up sample may be reshaped already.
  return reshape(tensor, given, config.with_batch_axis(*input.reshape));
}

Tensor as_client_sees(const ModelConfig& config, const TensorSpec& output, const Tensor& tensor) {
  // Triton passes on what a Python model makes, and many a configuration is wrong about it.
  if (tensor.dtype() != output.dtype && !config.is_python) {
    refuse(Status::internal, "output {} is {}, but the configuration of model {} expects {}",
           quote(output.name), wire_name(tensor.dtype()), quote(config.name),
           wire_name(output.dtype));
  }
  // An output that is divided like an input has that input's shape, whatever its own dims.
  if (!output.split_like.empty() && !output.reshape) return tensor;
  const std::optional<Shape>& dims = output.reshape ? output.reshape : output.dims;
  if (!has_dims(config, tensor, dims)) {
    if (output.dims_are_a_hint) return tensor;
    const Shape expected = config.with_batch_axis(dims.value_or(Shape()));
    if (expected.empty()) return tensor;  // Some exporters declare an unknown shape as a scalar.

    refuse(Status::internal, "output {} has shape {}, but the configuration of model {} expects {}",
           quote(output.name), describe(tensor.shape()), quote(config.name), describe(expected));
  }
  if (!output.reshape || !output.dims) return tensor;
  return reshape(tensor, config.with_batch_axis(*output.reshape),
                 config.with_batch_axis(*output.dims));
}

}  // namespace headrace::server
