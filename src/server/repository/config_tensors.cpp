#include <algorithm>
#include <random>
#include <sstream>

#include "encoding/utf8.h"
#include "repository/config_message.h"
#include "support/failure.h"
#include "support/files.h"
#include "support/histogram.h"

namespace headrace::server {
namespace {

namespace fs = std::filesystem;
using Message = inference::ModelConfig;

constexpr std::string_view kTypePrefix = "TYPE_";

/// The products of the fixed sizes between each free one and the next.
Shape runs_of(const Shape& shape) {
  Shape runs;
  for (auto first = shape.begin();; ++first) {
    const auto last = std::find(first, shape.end(), -1);
    runs.push_back(count_elements({first, last}));
    if (last == shape.end()) return runs;
    first = last;
  }
}

template <class Listed>
TensorSpec read_spec(const Listed& tensor, const std::vector<TensorSpec>& earlier) {
  if (find_spec(earlier, tensor.name())) reject("{} is listed twice", quote(tensor.name()));
  TensorSpec spec{tensor.name(), to_dtype(tensor.data_type(), tensor.name()), {}};
  const Shape dims = to_shape(tensor.dims());
  if (std::ranges::any_of(dims, [](int64_t size) { return size < -1; })) {
    reject("{} has dims {}, but only -1 stands for any size", quote(spec.name), describe(dims));
  }
  if (!dims.empty()) spec.dims = dims;
  if (tensor.has_reshape()) {
    spec.reshape = to_shape(tensor.reshape().shape());
    if (runs_of(dims) != runs_of(*spec.reshape)) {
      reject("{} has dims {}, which cannot be reshaped to {}", quote(spec.name), describe(dims),
             describe(*spec.reshape));
    }
  }
  return spec;
}

std::vector<std::string> read_labels(const fs::path& path) {
  std::istringstream lines(read_text_file(path));
  std::vector<std::string> labels;
  for (std::string line; std::getline(lines, line);) {
    if (!is_utf8(line))
      reject("line {} of {} is not text in UTF-8", labels.size() + 1, quote(path.string()));
    labels.push_back(line);
  }
  return labels;
}

template <class Ragged>
const std::string& read_source(const Ragged& ragged, const ModelConfig& config) {
  const TensorSpec* source =
      ragged.source_input_size() == 1 ? find_spec(config.inputs, ragged.source_input(0)) : nullptr;
  if (source == nullptr || source->optional || !config.batches()) {
    reject(
        "batch_input and batch_output need a max_batch_size, and one source_input that is a "
        "required input");
  }
  return source->name;
}

void read_ragged(const Message& message, ModelConfig& config) {
  for (const inference::BatchInput& input : message.batch_input()) {
    for (const std::string& name : input.target_name()) {
      const DType dtype = to_dtype(input.data_type(), name);
      if (dtype != DType::i32 && dtype != DType::i64 && dtype != DType::f32) {
        reject("batch_input {} must be TYPE_INT32, TYPE_INT64 or TYPE_FP32", quote(name));
      }
      config.batch_inputs.push_back(
          {static_cast<BatchInput::Kind>(input.kind()), name, dtype, read_source(input, config)});
    }
  }
  for (const inference::BatchOutput& output : message.batch_output()) {
    for (const std::string& name : output.target_name()) {
      const auto target = std::ranges::find(config.outputs, name, &TensorSpec::name);
      if (target == config.outputs.end()) reject("batch_output {} is not an output", quote(name));
      target->split_like = read_source(output, config);
    }
  }
}

/// Floats get noise. Integers stay 0, since they are often indices.
Tensor random_tensor(DType dtype, const Shape& shape) {
  if (dtype != DType::f32 && dtype != DType::f64) return zeros(dtype, shape);
  std::vector<float> values(count_elements(shape));
  std::ranges::generate(values, [engine = std::minstd_rand()]() mutable {
    return std::uniform_real_distribution<float>()(engine);
  });
  return make_tensor(dtype, shape, values);
}

WarmupSample read_warmup(const inference::ModelWarmup& warmup, const ModelConfig& config,
                         const fs::path& folder) {
  WarmupSample sample{
      warmup.name(), std::max(warmup.batch_size(), 1U), std::max(warmup.count(), 1U), {}};
  if (sample.rows > config.max_batch_size && sample.rows > 1) {
    reject("warm-up {} has batch_size {}, over max_batch_size", quote(sample.name), sample.rows);
  }
  for (const auto& [name, input] : warmup.inputs()) {
    try {
      const DType dtype = to_dtype(input.data_type(), name);
      const Shape shape = config.with_batch_axis(to_shape(input.dims()), 1);
      if (input.has_input_data_file()) {
        const fs::path file = path_within(folder / "warmup", input.input_data_file());
        sample.inputs.emplace(name, decode_tensor(dtype, shape, read_file(file)));
      } else {
        sample.inputs.emplace(
            name, input.random_data() ? random_tensor(dtype, shape) : zeros(dtype, shape));
      }
    } catch (const Refusal& refusal) {
      reject("warm-up {}, input {}: {}", quote(sample.name), quote(name), refusal.what());
    }
  }
  return sample;
}

void read_buckets(const inference::ModelMetrics& metrics, ModelConfig& config) {
  for (const auto& control : metrics.metric_control()) {
    const std::string& family = control.metric_identifier().family();
    const auto& given = control.histogram_options().buckets();
    const std::vector<double> buckets(given.begin(), given.end());
    if (!are_bucket_bounds(buckets)) reject("the buckets of {} do not ascend", quote(family));
    if (family == "nv_inference_request_histogram_ms") {
      config.request_buckets = buckets;
    } else if (family == "nv_inference_first_response_histogram_ms") {
      config.first_response_buckets = buckets;
    } else {
      reject("model_metrics names {}, which is not one of the server's histograms", quote(family));
    }
  }
}

}  // namespace

inference::DataType to_data_type(DType dtype) {
  inference::DataType type = inference::TYPE_INVALID;
  if (dtype == DType::string) return inference::TYPE_STRING;
  DataType_Parse(text("{}{}", kTypePrefix, wire_name(dtype)), &type);
  return type;
}

DType to_dtype(inference::DataType type, const std::string& tensor) {
  if (type == inference::TYPE_STRING) return DType::string;
  const std::optional<DType> dtype =
      DataType_IsValid(type) ? from_wire_name(DataType_Name(type).substr(kTypePrefix.size()))
                             : std::nullopt;
  if (!dtype) reject("{} has no data_type", quote(tensor));
  return *dtype;
}

ModelConfig to_plain(std::shared_ptr<const Message> message, const fs::path& folder) {
  ModelConfig config;
  config.name = message->name();
  config.max_batch_size = message->max_batch_size();
  config.is_python = message->backend() == "python" && !message->has_ensemble_scheduling();
  config.is_decoupled = config.is_python && message->model_transaction_policy().decoupled();
  if (config.max_batch_size < 0) reject("max_batch_size is negative");
  for (const inference::ModelInput& input : message->input()) {
    TensorSpec& spec = config.inputs.emplace_back(read_spec(input, config.inputs));
    spec.optional = input.optional();
    spec.ragged = input.allow_ragged_batch() && config.batches();
  }
  for (const inference::ModelOutput& output : message->output()) {
    TensorSpec& spec = config.outputs.emplace_back(read_spec(output, config.outputs));
    spec.dims_are_a_hint = config.is_python;
    if (!output.label_filename().empty()) {
      spec.labels = read_labels(path_within(folder, output.label_filename()));
    }
  }
  if (config.outputs.empty() && !config.is_python) reject("there is no output that can be served");
  read_ragged(*message, config);
  read_scheduler(*message, folder, config);
  for (const inference::ModelWarmup& warmup : message->model_warmup()) {
    config.warmup.push_back(read_warmup(warmup, config, folder));
  }
  config.cache_responses = message->response_cache().enable();
  if (config.cache_responses && config.is_decoupled)
    reject("the responses of a decoupled model cannot be cached");
  read_buckets(message->model_metrics(), config);
  config.metric_tags = {message->metric_tags().begin(), message->metric_tags().end()};
  config.message = std::move(message);
  return config;
}

}  // namespace headrace::server
