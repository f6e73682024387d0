#include <algorithm>
#include <future>

#include "model/queue.h"
#include "model/session_instance.h"
#include "model/signature.h"

namespace headrace::server {
namespace {

/// For one row of the sample.
Request request_for(const ModelConfig& config, const WarmupSample& sample) {
  Request request;
  request.abandoned = [] { return false; };
  if (config.is_decoupled) request.respond_in_part = [](const Response&) {};
  for (const auto& [name, tensor] : sample.inputs) {
    const TensorSpec* spec = find_spec(config.inputs, name);
    request.inputs.emplace(name, spec != nullptr ? as_model_takes(config, *spec, tensor) : tensor);
  }
  for (const TensorSpec& output : config.outputs) request.outputs.push_back({output.name});
  if (config.sequence_batching) {
    request.scheduling = {.sequence = uint64_t{1}, .starts = true};
    for (const SequenceBatching::Control& control : config.sequence_batching->controls) {
      if (control.dtype == DType::string) request.scheduling.sequence = "warm-up";
    }
    add_sequence_inputs(config, request);
  }
  return request;
}

void run_sample(const ModelConfig& config, const WarmupSample& sample, Instance& instance) {
  std::vector<Request> batch(sample.rows, request_for(config, sample));
  std::vector<std::future<Response>> deferred;
  for (size_t i = 0; i < batch.size(); ++i) {
    const auto promise = std::make_shared<std::promise<Response>>();
    deferred.push_back(promise->get_future());
    batch[i].respond = [promise](Response response) { promise->set_value(std::move(response)); };
    batch[i].slot = i;
  }
  Statistics unreported;
  std::vector<Response> responses = instance.run(batch, unreported);
  for (size_t i = 0; i < batch.size(); ++i) {
    if (responses[i].is_deferred) responses[i] = deferred[i].get();
  }
  for (const Response& response : responses) {
    if (const auto& failure = response.failure)
      refuse(failure->status, "warm-up {} failed: {}", quote(sample.name), failure->message);
  }
}

/// Unset unless the configuration fixes every size but the batch's.
std::optional<WarmupSample> implied_sample(const ModelConfig& config) {
  WarmupSample sample;
  for (const TensorSpec& input : config.inputs) {
    if (input.optional) continue;
    if (!input.dims || std::ranges::count(*input.dims, -1) > 0) return std::nullopt;
    sample.inputs.emplace(input.name, zeros(input.dtype, config.with_batch_axis(*input.dims, 1)));
  }
  return sample;
}

void prepare_sample(const ModelConfig& config, const WarmupSample& sample, const Session& session) {
  NamedShapes shapes;
  for (const auto& [name, tensor] : request_for(config, sample).inputs)
    shapes.emplace(name, tensor.shape());
  // A session keeps only so many Plans, and the small sizes are the commonest, so they come last.
  for (int64_t rows = std::max<int64_t>(config.max_batch_size, 1); rows > 0; --rows) {
    for (auto& [name, shape] : shapes) {
      if (config.batches()) shape.at(0) = rows;
    }
    try {
      session.prepare(shapes);
    } catch (const Error&) {
      // The model may depend on values, or not take this size. A request of that size will say.
      continue;
    }
  }
}

}  // namespace

void warm_up(const ModelConfig& config, std::span<const WarmupSample> samples, Instance& instance) {
  for (const WarmupSample& sample : samples) {
    for (uint32_t i = 0; i < sample.count; ++i) run_sample(config, sample, instance);
  }
}

void prepare_batch_sizes(const ModelConfig& config, std::span<const WarmupSample> samples,
                         const Session& session) {
  if (!config.batch_inputs.empty() || std::ranges::any_of(config.inputs, &TensorSpec::ragged))
    return;
  for (const WarmupSample& sample : samples) prepare_sample(config, sample, session);
  if (!samples.empty()) return;
  if (const auto sample = implied_sample(config)) prepare_sample(config, *sample, session);
}

}  // namespace headrace::server
