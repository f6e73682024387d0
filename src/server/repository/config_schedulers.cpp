#include <algorithm>
#include <array>
#include <cmath>

#include "repository/config_message.h"
#include "support/failure.h"
#include "support/files.h"

namespace headrace::server {
namespace {

namespace fs = std::filesystem;
using Message = inference::ModelConfig;
using Sequences = inference::ModelSequenceBatching;

/// For `dynamic_batching` and `oldest`, which share these fields.
template <class Batching>
void read_rule(const Batching& batching, ModelConfig& config) {
  BatchRule& rule = config.batch_rule;
  rule.max_rows = std::max<int64_t>(config.max_batch_size, 1);
  rule.max_delay = from_microseconds(batching.max_queue_delay_microseconds());
  for (const int rows : batching.preferred_batch_size()) {
    if (rows < 1 || rows > config.max_batch_size) {
      reject("preferred_batch_size {} is not from 1 to max_batch_size, which is {}", rows,
             config.max_batch_size);
    }
    rule.preferred_rows.push_back(rows);
  }
  std::ranges::sort(rule.preferred_rows);
  rule.enough_rows = rule.preferred_rows.empty() ? rule.max_rows : rule.preferred_rows.back();
  config.preserve_ordering = batching.preserve_ordering();
}

QueuePolicy read_policy(const inference::ModelQueuePolicy& policy) {
  return {from_microseconds(policy.default_timeout_microseconds()),
          policy.timeout_action() == inference::ModelQueuePolicy::DELAY,
          policy.allow_timeout_override(), policy.max_queue_size()};
}

DynamicBatching read_priorities(const inference::ModelDynamicBatching& message) {
  DynamicBatching batching{
      message.priority_levels(), 0, read_policy(message.default_queue_policy()), {}};
  const auto checked = [&](uint64_t level, std::string_view field) {
    if (level < 1 || level > batching.priority_levels) {
      reject("{} is {}, which is not from 1 to priority_levels ({})", field, level,
             batching.priority_levels);
    }
    return level;
  };
  if (batching.priority_levels > 0) {
    batching.default_priority = checked(message.default_priority_level(), "default_priority_level");
  }
  for (const auto& [level, policy] : message.priority_queue_policy()) {
    batching.policies[checked(level, "a key of priority_queue_policy")] = read_policy(policy);
  }
  return batching;
}

SequenceBatching::Control read_control(const Sequences::ControlInput& input,
                                       const ModelConfig& config) {
  if (input.control_size() != 1) reject("control_input {} needs one control", quote(input.name()));
  const Sequences::Control& message = input.control(0);
  using Kind = SequenceBatching::Control::Kind;
  SequenceBatching::Control control{static_cast<Kind>(message.kind()), input.name(), DType::none};
  if (control.kind == Kind::id) {
    control.dtype = to_dtype(message.data_type(), input.name());
    constexpr std::array kIdTypes = {DType::u64, DType::i64, DType::u32, DType::i32, DType::string};
    if (std::ranges::count(kIdTypes, control.dtype) == 0) {
      reject("control_input {} must be a string or an integer of 32 or 64 bits",
             quote(input.name()));
    }
    return control;
  }
  const auto read_pair = [&](DType dtype, const auto& pair) {
    if (pair.size() != 2) return;
    control.dtype = dtype;
    control.off = make_tensor(dtype, config.with_batch_axis({1}, 1), std::array{pair[0]});
    control.on = make_tensor(dtype, config.with_batch_axis({1}, 1), std::array{pair[1]});
  };
  read_pair(DType::i32, message.int32_false_true());
  read_pair(DType::f32, message.fp32_false_true());
  read_pair(DType::boolean, message.bool_false_true());
  if (control.dtype == DType::none) {
    reject(
        "control_input {} needs two values in int32_false_true, fp32_false_true or "
        "bool_false_true",
        quote(input.name()));
  }
  return control;
}

Tensor read_initial_state(const Sequences::State& state, const ModelConfig& config,
                          const fs::path& folder) {
  const DType dtype = to_dtype(state.data_type(), state.input_name());
  Shape dims = to_shape(state.dims());
  if (state.initial_state().empty()) {
    std::ranges::replace(dims, -1, 1);
    return zeros(dtype, config.with_batch_axis(dims, 1));
  }
  const Sequences::InitialState& initial = state.initial_state(0);
  if (state.initial_state_size() > 1 || initial.data_type() != state.data_type() ||
      !matches(to_shape(initial.dims()), dims)) {
    reject("there must be one initial_state, of the state's data_type and within its dims");
  }
  const Shape shape = config.with_batch_axis(to_shape(initial.dims()), 1);
  if (!initial.has_data_file()) return zeros(dtype, shape);
  return decode_tensor(dtype, shape,
                       read_file(path_within(folder / "initial_state", initial.data_file())));
}

size_t count_instances(const Message& message) {
  size_t count = 0;
  for (const inference::ModelInstanceGroup& group : message.instance_group()) {
    if (!group.passive())
      count += static_cast<size_t>(group.count()) * std::max(group.gpus_size(), 1);
  }
  return count;
}

void read_sequences(const Message& message, const fs::path& folder, ModelConfig& config) {
  const Sequences& sequences = message.sequence_batching();
  SequenceBatching& batching = config.sequence_batching.emplace();
  const int64_t max_rows = std::max<int64_t>(config.max_batch_size, 1);
  int64_t slots = max_rows;
  if (sequences.has_oldest()) {
    read_rule(sequences.oldest(), config);
    if (sequences.oldest().max_candidate_sequences() > 0)
      slots = sequences.oldest().max_candidate_sequences();
  } else {
    // A direct batch waits only until it is as full as minimum_slot_utilization asks.
    const double utilization = sequences.direct().minimum_slot_utilization();
    if (utilization < 0 || utilization > 1 || std::isnan(utilization))
      reject("minimum_slot_utilization is not from 0 to 1");
    config.batch_rule = {
        .max_rows = max_rows,
        .enough_rows = std::llround(std::ceil(utilization * static_cast<double>(max_rows) - 1e-4)),
        .max_delay = from_microseconds(sequences.direct().max_queue_delay_microseconds())};
  }
  batching.slots = slots * count_instances(message);
  batching.stateful_instances = config.is_python ? count_instances(message) : 0;
  if (config.is_decoupled && !sequences.state().empty())
    reject("the server cannot keep the state of a decoupled model");
  batching.max_idle = from_microseconds(sequences.max_sequence_idle_microseconds());
  for (const Sequences::ControlInput& input : sequences.control_input()) {
    batching.controls.push_back(read_control(input, config));
  }
  for (const Sequences::State& state : sequences.state()) {
    try {
      batching.states.push_back(
          {state.input_name(), state.output_name(), read_initial_state(state, config, folder)});
    } catch (const Refusal& refusal) {
      reject("state {}: {}", quote(state.input_name()), refusal.what());
    }
  }
  if (message.response_cache().enable()) reject("the responses of sequences cannot be cached");
}

}  // namespace

std::vector<EnsembleStep> read_steps(const Message& message) {
  std::vector<EnsembleStep> steps;
  for (const inference::ModelEnsembling::Step& step : message.ensemble_scheduling().step()) {
    if (step.output_map().empty()) reject("step {} has no output_map", quote(step.model_name()));
    steps.push_back({step.model_name(),
                     step.model_version() > 0 ? std::optional(step.model_version()) : std::nullopt,
                     {step.input_map().begin(), step.input_map().end()},
                     {step.output_map().begin(), step.output_map().end()}});
  }
  return steps;
}

void read_scheduler(const Message& message, const fs::path& folder, ModelConfig& config) {
  config.is_first_come_first_served =
      !message.has_dynamic_batching() && !message.has_sequence_batching();
  if (message.has_dynamic_batching()) {
    read_rule(message.dynamic_batching(), config);
    config.dynamic_batching = read_priorities(message.dynamic_batching());
  }
  if (message.has_sequence_batching()) read_sequences(message, folder, config);
  config.steps = read_steps(message);
}

}  // namespace headrace::server
