#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/tensors.h"
#include "support/clock.h"

namespace inference {
class ModelConfig;
}

namespace headrace::server {

/// An input or output as clients see it. Its shapes leave the batch axis out; -1 is any size.
struct TensorSpec {
  std::string name;
  DType dtype = DType::f32;
  std::optional<Shape> dims;          ///< Unset if the model leaves even the rank open.
  std::optional<Shape> reshape = {};  ///< The shape that the model itself has for it.
  bool optional = false;
  bool ragged = false;
  std::string split_like = {};  ///< For an output: the input whose shapes divide it among requests.
  std::vector<std::string> labels = {};
  /// For an output whose dims only the model's file gave, since exporters often leave stale ones,
  /// and for one that Python makes, which Triton does not check.
  bool dims_are_a_hint = false;
  bool string_as_bytes = false;  ///< For an input of one string, which the model takes as uint8.
};

/// An input that the server makes, to tell the model how a ragged batch divides.
struct BatchInput {
  /// Numbered as in the configuration.
  enum class Kind : uint8_t { counts, ends, offsets, longest, shapes, flat_shapes };

  Kind kind;
  std::string name;
  DType dtype;
  std::string source;
};

/// When waiting requests make a batch.
struct BatchRule {
  int64_t max_rows = 1;
  int64_t enough_rows = 1;                   ///< So many need not wait for more.
  std::vector<int64_t> preferred_rows = {};  ///< Ascending.
  Duration max_delay = {};
};

struct QueuePolicy {
  Duration timeout = {};  ///< Zero: none.
  bool timeout_demotes = false;
  bool timeout_overridable = false;
  size_t max_size = 0;  ///< Zero: the server's limit.
};

struct DynamicBatching {
  uint64_t priority_levels = 0;
  uint64_t default_priority = 0;
  QueuePolicy default_policy;
  std::map<uint64_t, QueuePolicy> policies;
};

struct SequenceBatching {
  struct Control {
    /// Numbered as in the configuration.
    enum class Kind : uint8_t { start, ready, end, id };

    Kind kind;
    std::string name;
    DType dtype;
    Tensor off = {}, on = {};
  };
  struct State {
    std::string input, output;
    Tensor initial;  ///< With the batch axis.
  };

  size_t slots = 1;  ///< How many sequences may be under way.
  /// If not 0, the model keeps state itself. Each sequence then stays on one of so many instances.
  size_t stateful_instances = 0;
  Duration max_idle = {};
  std::vector<Control> controls;
  std::vector<State> states;
};

struct EnsembleStep {
  /// From the member's name for a tensor to the ensemble's.
  using Wiring = std::map<std::string, std::string>;

  std::string model;
  std::optional<int64_t> version;
  Wiring inputs, outputs;
};

struct WarmupSample {
  std::string name;
  uint32_t rows = 1, count = 1;
  std::map<std::string, Tensor, std::less<>> inputs;  ///< One row.
};

/// A complete and checked configuration, with the files that it names read.
struct ModelConfig {
  std::string name;
  int64_t max_batch_size = 0;  ///< 0: tensors have no batch axis.
  std::vector<TensorSpec> inputs, outputs;
  std::vector<BatchInput> batch_inputs;
  BatchRule batch_rule;
  bool is_first_come_first_served = false;  ///< With no batching, priorities or timeouts.
  DynamicBatching dynamic_batching;
  std::optional<SequenceBatching> sequence_batching;
  std::vector<EnsembleStep> steps;
  std::vector<WarmupSample> warmup;
  bool preserve_ordering = false;
  bool cache_responses = false;
  bool is_python = false;
  bool is_decoupled = false;  ///< A request gets any number of responses.
  /// The bounds of the latency histograms, in milliseconds.
  std::vector<double> request_buckets = {1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000};
  std::vector<double> first_response_buckets = {100, 500, 2000, 5000};
  std::map<std::string, std::string> metric_tags;
  std::shared_ptr<const inference::ModelConfig> message;  ///< The same, as clients read it.

  bool batches() const { return max_batch_size > 0; }
  bool is_ensemble() const { return !steps.empty(); }

  /// `dims` behind a batch axis of `rows`, if there is one.
  Shape with_batch_axis(Shape dims, int64_t rows = -1) const {
    if (batches()) dims.insert(dims.begin(), rows);
    return dims;
  }
};

inline const TensorSpec* find_spec(const std::vector<TensorSpec>& specs, std::string_view name) {
  for (const TensorSpec& spec : specs) {
    if (spec.name == name) return &spec;
  }
  return nullptr;
}

}  // namespace headrace::server
