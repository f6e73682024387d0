#include <algorithm>
#include <array>
#include <deque>
#include <map>

#include "model/queue.h"

namespace headrace::server {
namespace {

using Control = SequenceBatching::Control;

std::string describe_id(const SequenceId& id) {
  const auto* number = std::get_if<uint64_t>(&id);
  return number != nullptr ? std::to_string(*number) : quote(std::get<std::string>(id));
}

Tensor id_tensor(const ModelConfig& config, const Control& control, const SequenceId& id) {
  const Shape shape = config.with_batch_axis({1}, 1);
  const auto* number = std::get_if<uint64_t>(&id);
  if (control.dtype == DType::string && number == nullptr) {
    Tensor tensor(DType::string, shape);
    tensor.elements<std::string>().front() = std::get<std::string>(id);
    return tensor;
  }
  const bool is_signed = control.dtype == DType::i32 || control.dtype == DType::i64;
  const size_t bits = 8 * size_of(control.dtype) - is_signed;
  if (control.dtype == DType::string || number == nullptr || (bits < 64 && *number >> bits != 0)) {
    reject("model {} takes sequence IDs of type {}, which {} is not", quote(config.name),
           wire_name(control.dtype), describe_id(id));
  }
  return make_tensor(control.dtype, shape, std::array{*number});
}

class SequenceQueue final : public Queue {
 public:
  SequenceQueue(const ModelConfig& config, const SequenceBatching& batching, size_t max_size)
      : config_(config),
        batching_(batching),
        is_stateful_(batching.stateful_instances > 0),
        max_size_(max_size) {}

  void admit(Request& request) override {
    const SequenceId id = check(request);
    add_sequence_inputs(config_, request);
    const auto [entry, is_new] = sequences_.try_emplace(id);
    if (is_new) backlog_.push_back(entry);
    Sequence& sequence = entry->second;
    sequence.open = !request.scheduling.ends;
    if (request.scheduling.starts) {
      sequence.started = request.queued;
      sequence.names_version = request.scheduling.names_version;
      sequence.superseded = false;
    }
    sequence.waiting.push_back(std::move(request));
    if (sequence.waiting.size() == 1 && !sequence.running) give_state(sequence);
    ++size_;
  }

  Work take(const Demand& demand) override {
    Work work;
    expire(demand.aborted ? kNever : demand.now, work.look_again);
    while (active_.size() < batching_.slots && !backlog_.empty()) {
      if (is_stateful_ && !place(backlog_.front()->second, demand.in_service)) break;
      active_.push_back(backlog_.front());
      backlog_.pop_front();
    }

    std::vector<Sequence*> ready;
    for (const SequenceIterator entry : active_) {
      Sequence& sequence = entry->second;
      if (is_stateful_ && sequence.instance != demand.instance) continue;
      if (!sequence.running && !sequence.waiting.empty()) ready.push_back(&sequence);
    }
    std::ranges::sort(ready, {}, [](const Sequence* it) { return it->waiting.front().queued; });
    BatchPicker picker(config_);
    std::vector<Sequence*> picked;
    for (Sequence* sequence : ready) {
      if (!picker.closed() && picker.offer(sequence->waiting.front())) picked.push_back(sequence);
    }
    picked.resize(picker.decide(demand, work.look_again));
    for (Sequence* sequence : picked) work.batch.push_back(start_next(*sequence));
    return work;
  }

  std::vector<Request> settle(std::span<const Request> batch,
                              std::span<Response> responses) override {
    std::vector<Request> stranded;
    for (size_t i = 0; i < batch.size(); ++i) {
      const auto entry = sequences_.find(batch[i].scheduling.sequence.value());
      Sequence& sequence = entry->second;
      if (!responses[i].failure) advance(sequence, batch[i], responses[i]);
      if (responses[i].loses_sequence) sequence.under_way = false;
      sequence.running = false;
      sequence.idle_since = Clock::now();
      while (!sequence.under_way && !sequence.waiting.empty() &&
             !sequence.waiting.front().scheduling.starts) {
        stranded.push_back(remove_next(sequence));
      }
      if (sequence.waiting.empty()) {
        rest_or_end(entry);
      } else {
        give_state(sequence);
      }
    }
    return stranded;
  }

  void supersede(const Restart& restart) override {
    const auto entry = sequences_.find(restart.sequence);
    if (entry == sequences_.end()) return;
    Sequence& sequence = entry->second;
    if (sequence.started > restart.arrived) return;
    if (sequence.names_version && restart.spares_named_version) return;
    sequence.superseded = true;
    sequence.open = false;
    if (!sequence.running && sequence.waiting.empty()) rest_or_end(entry);
  }

  size_t size() const override { return size_; }

  bool holds(const SequenceId& id) const override {
    const auto found = sequences_.find(id);
    return found != sequences_.end() && found->second.open;
  }

  bool has_sequences() const override { return !sequences_.empty(); }

 private:
  struct Sequence {
    std::deque<Request> waiting;
    NamedTensors state;      ///< By the name of the input.
    bool open = true;        ///< It goes on after the requests taken so far, if they succeed.
    bool under_way = false;  ///< Its start has succeeded, and its end has not.
    bool superseded = false;
    bool names_version = false;
    bool running = false;
    uint64_t last_step = 0;  ///< Among all of the queue's that have succeeded.
    Time started, idle_since;
    size_t instance = 0, slot = 0;  ///< For a stateful model.
    uint64_t epoch = 0;
  };
  using SequenceIterator = std::map<SequenceId, Sequence>::iterator;

  const SequenceId& check(const Request& request) const {
    const Scheduling& scheduling = request.scheduling;
    if (!scheduling.sequence) {
      reject("model {} serves sequences, so a request needs a sequence_id", quote(config_.name));
    }
    if (request.rows != 1) reject("a request in a sequence must have batch size 1");
    if (!scheduling.starts && !holds(*scheduling.sequence)) {
      reject(
          "sequence {} of model {} has ended, timed out or never begun; "
          "a sequence's first request must set sequence_start",
          describe_id(*scheduling.sequence), quote(config_.name));
    }
    // Only new sequences meet the limit first, or a backlog would starve those it waits for.
    if (size_ >= max_size_ * (scheduling.starts ? 1 : 2)) {
      refuse(Status::unavailable, "the queue of model {} is full: {} requests are waiting",
             quote(config_.name), size_);
    }
    return *scheduling.sequence;
  }

  /// Gives the sequence the first free slot of the instance with the fewest, if there is one.
  bool place(Sequence& sequence, const std::vector<bool>& in_service) const {
    const size_t slots_each = batching_.slots / batching_.stateful_instances;
    std::vector<std::vector<size_t>> taken(in_service.size());
    for (const SequenceIterator entry : active_)
      taken[entry->second.instance].push_back(entry->second.slot);
    size_t fewest = slots_each;
    for (size_t i = 0; i < taken.size(); ++i) {
      if (!in_service[i] || taken[i].size() >= fewest) continue;
      fewest = taken[i].size();
      sequence.instance = i;
    }
    if (fewest == slots_each) return false;
    std::vector<size_t>& slots = taken[sequence.instance];
    std::ranges::sort(slots);
    sequence.slot = 0;
    while (sequence.slot < slots.size() && slots[sequence.slot] == sequence.slot) ++sequence.slot;
    return true;
  }

  /// The state goes in before a batch is picked, since its shape decides who can share one.
  static void give_state(Sequence& sequence) {
    Request& next = sequence.waiting.front();
    if (next.scheduling.starts) return;
    for (const auto& [name, tensor] : sequence.state) next.inputs.insert_or_assign(name, tensor);
  }

  /// For a sequence with no request left.
  void rest_or_end(SequenceIterator entry) {
    Sequence& sequence = entry->second;
    sequence.open = sequence.under_way && !sequence.superseded;
    if (sequence.open) return;
    std::erase(active_, entry);
    sequences_.erase(entry);
  }

  Request remove_next(Sequence& sequence) {
    Request request = std::move(sequence.waiting.front());
    sequence.waiting.pop_front();
    --size_;
    return request;
  }

  Request start_next(Sequence& sequence) {
    Request request = remove_next(sequence);
    sequence.running = true;
    request.slot = sequence.slot;
    request.epoch = sequence.epoch;
    for (const SequenceBatching::State& state : batching_.states) {
      request.outputs.push_back({state.output, true});
    }
    return request;
  }

  /// What a step of a sequence replaced.
  struct Checkpoint {
    NamedTensors state;
    bool under_way, superseded, names_version;
    uint64_t last_step;
    Time started;
  };

  void roll_back(const SequenceId& id, uint64_t step, bool step_ended, const Checkpoint& before) {
    auto entry = sequences_.find(id);
    if (entry == sequences_.end()) {
      if (!step_ended) return;
      // Its slot may have been given away, so for a while there may be one too many.
      entry = sequences_.try_emplace(id).first;
      active_.push_back(entry);
      entry->second.superseded = before.superseded;
      entry->second.names_version = before.names_version;
      entry->second.started = before.started;
    } else if (entry->second.last_step != step || entry->second.running ||
               !entry->second.waiting.empty()) {
      return;
    }
    Sequence& sequence = entry->second;
    sequence.state = before.state;
    sequence.under_way = before.under_way;
    sequence.last_step = before.last_step;
    sequence.idle_since = Clock::now();
    rest_or_end(entry);
  }

  void advance(Sequence& sequence, const Request& request, Response& response) {
    const uint64_t step = ++steps_;
    // What a model keeps itself cannot be put back, and an ended sequence's slot is given away.
    const bool can_be_undone =
        !is_stateful_ || (!batching_.states.empty() && !request.scheduling.ends);
    if (request.may_be_undone && can_be_undone) {
      const Checkpoint before{sequence.state,         sequence.under_way, sequence.superseded,
                              sequence.names_version, sequence.last_step, sequence.started};
      response.undo = [this, scheduling = request.scheduling, step, before] {
        roll_back(scheduling.sequence.value(), step, scheduling.ends, before);
      };
    }
    sequence.last_step = step;
    sequence.epoch = response.epoch;
    sequence.under_way = !request.scheduling.ends;
    for (const SequenceBatching::State& state : batching_.states) {
      sequence.state.insert_or_assign(state.input, response.outputs.at(state.output));
      // It is wanted once for the state, and again if the client asked for it.
      const auto wanted = std::ranges::count(request.outputs, state.output, &WantedOutput::name);
      if (wanted < 2) response.outputs.erase(state.output);
    }
  }

  void expire(Time now, Time& look_again) {
    std::erase_if(active_, [&](SequenceIterator entry) {
      const Sequence& sequence = entry->second;
      if (sequence.running || !sequence.waiting.empty()) return false;
      const Time deadline = sequence.idle_since + batching_.max_idle;
      if (deadline > now) {
        look_again = std::min(look_again, deadline);
        return false;
      }
      sequences_.erase(entry);
      return true;
    });
  }

  const ModelConfig& config_;
  const SequenceBatching& batching_;
  const bool is_stateful_;
  const size_t max_size_;
  std::map<SequenceId, Sequence> sequences_;
  std::vector<SequenceIterator> active_;
  std::deque<SequenceIterator> backlog_;  ///< Waiting for a slot.
  size_t size_ = 0;
  uint64_t steps_ = 0;
};

}  // namespace

void add_sequence_inputs(const ModelConfig& config, Request& request) {
  const SequenceBatching& batching = config.sequence_batching.value();
  const Scheduling& scheduling = request.scheduling;
  for (const Control& control : batching.controls) {
    if (request.inputs.contains(control.name)) continue;
    const bool on = control.kind == Control::Kind::ready ||
                    (control.kind == Control::Kind::start ? scheduling.starts : scheduling.ends);
    request.inputs.emplace(control.name,
                           control.kind == Control::Kind::id
                               ? id_tensor(config, control, scheduling.sequence.value())
                           : on ? control.on
                                : control.off);
  }
  for (const SequenceBatching::State& state : batching.states) {
    request.inputs.try_emplace(state.input, state.initial);
  }
}

std::unique_ptr<Queue> make_sequence_queue(const ModelConfig& config, size_t max_size) {
  return std::make_unique<SequenceQueue>(config, config.sequence_batching.value(), max_size);
}

}  // namespace headrace::server
