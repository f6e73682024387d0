#include "model/batch.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "model/signature.h"

namespace headrace::server {
namespace {

using Batch = std::span<const Request>;

bool is_ragged(const ModelConfig& config, std::string_view input) {
  const TensorSpec* spec = find_spec(config.inputs, input);
  return spec != nullptr && spec->ragged;
}

Tensor make_batch_input(const BatchInput& input, Batch batch, int64_t rows) {
  using Kind = BatchInput::Kind;
  Shape counts, item_shapes;
  for (const Request& request : batch) {
    const Tensor& source = request.inputs.at(input.source);
    counts.push_back(source.element_count());
    for (int64_t row = 0; row < request.rows; ++row) {
      item_shapes.insert(item_shapes.end(), source.shape().begin() + 1, source.shape().end());
    }
  }
  if (input.kind == Kind::longest) return zeros(input.dtype, {std::ranges::max(counts)});
  if (input.kind == Kind::shapes) {
    return make_tensor(input.dtype, {rows, std::ssize(item_shapes) / rows}, item_shapes);
  }
  if (input.kind == Kind::flat_shapes) {
    return make_tensor(input.dtype, {std::ssize(item_shapes)}, item_shapes);
  }
  if (input.kind == Kind::offsets) counts.insert(counts.begin(), 0);
  if (input.kind != Kind::counts) {
    std::partial_sum(counts.begin(), counts.end(), counts.begin());
  }
  return make_tensor(input.dtype, {std::ssize(counts)}, counts);
}

NamedTensors gather_inputs(const ModelConfig& config, Batch batch, int64_t rows, Device device) {
  NamedTensors inputs;
  std::vector<const Tensor*> parts(batch.size());
  for (const auto& [name, first] : batch.front().inputs) {
    int64_t elements = 0;
    for (size_t i = 0; i < batch.size(); ++i) {
      parts[i] = &batch[i].inputs.find(name)->second;
      elements += parts[i]->element_count();
    }
    Shape shape = first.shape();
    if (config.batches()) shape.front() = rows;
    if (is_ragged(config, name)) shape = {elements};
    inputs.emplace(name, concatenate(parts, std::move(shape), device));
  }
  for (const BatchInput& input : config.batch_inputs) {
    inputs.emplace(input.name, make_batch_input(input, batch, rows));
  }
  return inputs;
}

const WantedOutput* find_wanted(const Request& request, std::string_view name) {
  const auto found = std::ranges::find(request.outputs, name, &WantedOutput::name);
  return found == request.outputs.end() ? nullptr : &*found;
}

RunOptions options_for(Batch batch, Device device) {
  RunOptions options;
  // A batch's outputs tend to be large, and `on_host` moves those with one copy fewer.
  if (batch.size() > 1) options.output_device = device;
  for (const Request& request : batch) {
    for (const WantedOutput& output : request.outputs) {
      if (output.may_stay_on_device) options.output_device = device;
      if (std::ranges::find(options.wanted_outputs, output.name) == options.wanted_outputs.end()) {
        options.wanted_outputs.push_back(output.name);
      }
    }
  }
  return options;
}

/// The shape of each request's share of an output.
std::vector<Shape> divide(const ModelConfig& config, const std::string& name, const Tensor& whole,
                          Batch batch, int64_t rows) {
  const TensorSpec* spec = find_spec(config.outputs, name);
  std::vector<Shape> shapes;
  if (spec != nullptr && !spec->split_like.empty()) {
    int64_t elements = 0;
    for (const Request& request : batch) {
      elements += count_elements(shapes.emplace_back(request.inputs.at(spec->split_like).shape()));
    }
    if (elements != whole.element_count()) {
      refuse(Status::internal, "output {} has {} elements, but is to be divided like {} of {}",
             quote(name), whole.element_count(), elements, quote(spec->split_like));
    }
    return shapes;
  }
  if (config.batches() && (whole.shape().empty() || whole.shape().front() != rows)) {
    refuse(Status::internal,
           "output {} has shape {} for a batch of {}, so its first axis is not the batch; "
           "list the inputs and outputs in config.pbtxt with max_batch_size: 0",
           quote(name), describe(whole.shape()), rows);
  }
  for (const Request& request : batch) {
    shapes.push_back(whole.shape());
    if (config.batches()) shapes.back().front() = request.rows;
  }
  return shapes;
}

void scatter_output(const ModelConfig& config, const std::string& name, const Tensor& whole,
                    Batch batch, int64_t rows, std::span<Response> responses) {
  const TensorSpec* spec = find_spec(config.outputs, name);
  std::vector<Shape> shapes = divide(config, name, whole, batch, rows);
  std::optional<Tensor> host_copy;
  int64_t first = 0;
  for (size_t i = 0; i < batch.size(); ++i) {
    const int64_t elements = count_elements(shapes[i]);
    if (const WantedOutput* wanted = find_wanted(batch[i], name)) {
      if (!wanted->may_stay_on_device && !host_copy) host_copy = on_host(whole);
      const Tensor& source = wanted->may_stay_on_device ? whole : *host_copy;
      Tensor share =
          shapes[i] == whole.shape() ? source : part_of(source, first, std::move(shapes[i]));
      if (spec != nullptr) share = as_client_sees(config, *spec, share);
      responses[i].outputs.emplace(name, std::move(share));
    }
    first += elements;
  }
}

/// Says when a run is no longer worth finishing.
class RunWatch {
 public:
  RunWatch(Batch batch, const std::atomic<bool>& aborted, Time start)
      : batch_(batch), aborted_(aborted), start_(start), last_check_(start) {}

  bool should_stop() {
    // The request that was abandoned may be the one that never ends. The others then run again.
    constexpr auto kPatienceWithSomeGone = std::chrono::seconds(1);
    if (stops_ || aborted_) return true;
    const Time now = Clock::now();
    if (now - last_check_ < kClientCheckInterval) return false;
    last_check_ = now;
    const auto is_abandoned = [](const Request& request) { return request.abandoned(); };
    stops_ = now - start_ < kPatienceWithSomeGone ? std::ranges::all_of(batch_, is_abandoned)
                                                  : std::ranges::any_of(batch_, is_abandoned);
    return stops_;
  }

 private:
  const Batch batch_;
  const std::atomic<bool>& aborted_;
  const Time start_;
  Time last_check_;
  bool stops_ = false;
};

std::vector<Response> run_together(const ModelConfig& config, const Session& session, Batch batch,
                                   Statistics& statistics, const std::atomic<bool>& aborted) {
  const Time start = Clock::now();
  int64_t rows = 0;
  for (const Request& request : batch) rows += request.rows;
  const NamedTensors inputs = gather_inputs(config, batch, rows, session.device());
  RunOptions options = options_for(batch, session.device());
  RunWatch watch(batch, aborted, start);
  options.is_cancelled = [&watch] { return watch.should_stop(); };

  const Time gathered = Clock::now();
  const std::vector<Tensor> outputs = session.run(inputs, options);

  const Time computed = Clock::now();
  std::vector<Response> responses(batch.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = session.outputs()[i].name;
    if (std::ranges::count(options.wanted_outputs, name) == 0) continue;
    scatter_output(config, name, outputs[i], batch, rows, responses);
  }

  Timing timing{{}, gathered - start, computed - gathered, Clock::now() - computed};
  statistics.record_execution(rows, timing);
  for (size_t i = 0; i < batch.size(); ++i) {
    timing.queue = start - batch[i].queued;
    responses[i].timing = timing;
  }
  return responses;
}

}  // namespace

bool can_share_batch(const ModelConfig& config, const Request& a, const Request& b) {
  return std::ranges::equal(a.inputs, b.inputs, [&](const auto& x, const auto& y) {
    const auto item_shape = [](const Tensor& tensor) {
      return std::span(tensor.shape()).subspan(1);
    };
    return x.first == y.first && (std::ranges::equal(item_shape(x.second), item_shape(y.second)) ||
                                  is_ragged(config, x.first));
  });
}

std::vector<Response> run_batch(const ModelConfig& config, const Session& session, Batch batch,
                                Statistics& statistics, const std::atomic<bool>& aborted) {
  Failure failure;
  try {
    return run_together(config, session, batch, statistics, aborted);
  } catch (...) {
    failure = current_failure();
  }
  const bool was_stopped = failure.status == Status::cancelled;
  if (was_stopped) failure = aborted ? unloaded_by_force() : client_gone();
  if (batch.size() == 1) return {{failure}};
  std::vector<Response> responses;
  for (size_t i = 0; i < batch.size(); ++i) {
    if (was_stopped && (aborted || batch[i].abandoned())) {
      responses.push_back({failure});
    } else {
      responses.push_back(
          run_batch(config, session, batch.subspan(i, 1), statistics, aborted).front());
    }
  }
  return responses;
}

}  // namespace headrace::server
