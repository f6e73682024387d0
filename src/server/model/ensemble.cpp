#include "model/ensemble.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <ranges>
#include <utility>

#include "model/sequence_turns.h"
#include "model/signature.h"

namespace headrace::server {
namespace {

bool reads(const EnsembleStep& step, std::string_view tensor) {
  return std::ranges::any_of(step.inputs, [&](const auto& wire) { return wire.second == tensor; });
}

/// One request on its way through the steps.
class Passage : public std::enable_shared_from_this<Passage> {
 public:
  Passage(const ModelConfig& config, Statistics& statistics, std::vector<ModelPtr> members,
          Request request, const std::atomic<bool>& aborted)
      : config_(config),
        statistics_(statistics),
        aborted_(aborted),
        members_(std::move(members)),
        submitted_(members_.size()),
        request_(std::move(request)),
        tensors_(std::move(request_.inputs)) {}

  void start() { advance(std::unique_lock(mutex_)); }

 private:
  /// An optional input that the client left out is left out of the steps too.
  bool is_ready(const EnsembleStep& step) const {
    return std::ranges::all_of(step.inputs | std::views::values, [&](const std::string& name) {
      return tensors_.contains(name) || find_spec(config_.inputs, name) != nullptr;
    });
  }

  bool may_stay_on_device(const std::string& tensor) const {
    const auto wanted = std::ranges::find(request_.outputs, tensor, &WantedOutput::name);
    return wanted == request_.outputs.end() || wanted->may_stay_on_device ||
           std::ranges::any_of(config_.steps,
                               [&](const auto& step) { return reads(step, tensor); });
  }

  bool streams(size_t step) const {
    return config_.is_decoupled && members_[step]->config().is_decoupled;
  }

  /// With what every request that is made on behalf of this one has.
  Request derived_request() {
    Request request;
    request.id = request_.id;
    request.parameters = request_.parameters;
    request.trace = request_.trace;
    request.scheduling = request_.scheduling;
    request.abandoned = [this] { return aborted_ || request_.abandoned(); };
    return request;
  }

  Request request_for(size_t index) {
    const EnsembleStep& step = config_.steps[index];
    Request request = derived_request();
    for (const auto& [own, shared] : step.inputs) {
      const auto found = tensors_.find(shared);
      if (found != tensors_.end()) request.inputs.emplace(own, found->second);
    }
    for (const auto& [own, shared] : step.outputs) {
      request.outputs.push_back({own, may_stay_on_device(shared)});
    }
    request.scheduling.names_version = step.version.has_value();
    if (streams(index)) {
      request.respond_in_part = relay(step, false);
      request.respond = relay(step, true);
      return request;
    }
    request.may_be_undone = true;
    request.respond = [self = shared_from_this(), &step](Response response) {
      self->complete(step, std::move(response));
    };
    return request;
  }

  /// Takes each response of a decoupled step through the remaining steps, one after another, so
  /// that they keep their order.
  std::function<void(Response)> relay(const EnsembleStep& step, bool is_last) {
    return [self = shared_from_this(), &step, is_last](Response response) {
      self->branches_.add({}, [self, &step, is_last, response = std::move(response)] {
        self->branch(step, response, is_last);
      });
    };
  }

  void branch(const EnsembleStep& step, const Response& response, bool is_last) {
    Request request = derived_request();
    request.respond = [self = shared_from_this(), is_last,
                       backlog = response.backlog](Response made) {
      made.backlog = backlog;
      if (is_last && !made.failure)
        self->statistics_.record_execution(self->request_.rows, made.timing);
      (is_last ? self->request_.respond : self->request_.respond_in_part)(std::move(made));
      self->branches_.end({});
    };
    if (response.is_empty) return request.respond(response);
    request.respond_in_part = request_.respond_in_part;
    request.inputs = tensors_;
    request.outputs = request_.outputs;
    const auto rest =
        std::make_shared<Passage>(config_, statistics_, members_, std::move(request), aborted_);
    rest->is_branch_ = true;
    rest->submitted_ = submitted_;
    rest->running_ = 1;
    rest->complete(step, response);
  }

  void advance(std::unique_lock<std::mutex> lock) {
    if (aborted_) response_.failure = unloaded_by_force();
    std::vector<std::pair<ModelPtr, Request>> due;
    // A decoupled step waits for all that can run without it, whose outputs its branches then
    // share.
    for (const bool decoupled : {false, true}) {
      for (size_t i = 0; i < members_.size() && !response_.failure; ++i) {
        if (submitted_[i] || streams(i) != decoupled || !is_ready(config_.steps[i])) continue;
        if (decoupled && running_ + due.size() > 0) break;
        submitted_[i] = true;
        due.emplace_back(members_[i], request_for(i));
      }
    }
    running_ += due.size();
    const bool finished = running_ == 0;
    lock.unlock();
    for (auto& [member, request] : due) member->submit(std::move(request));
    if (finished) finish();
  }

  void complete(const EnsembleStep& step, Response response) {
    std::unique_lock lock(mutex_);
    --running_;
    response_.thread_is_free = response.thread_is_free;
    if (response.undo) undo_steps_.push_back(std::move(response.undo));
    if (!response.failure) {
      for (const auto& [own, shared] : step.outputs) {
        const auto made = response.outputs.find(own);
        if (made != response.outputs.end()) tensors_.emplace(shared, made->second);
      }
      response_.timing.input += response.timing.input;
      response_.timing.infer += response.timing.infer;
      response_.timing.output += response.timing.output;
    } else if (!response_.failure) {
      response_.failure = {response.failure->status,
                           text("in step {} of ensemble {}: {}", quote(step.model),
                                quote(config_.name), response.failure->message)};
    }
    advance(std::move(lock));
  }

  void finish() {
    try {
      if (!response_.failure) collect_outputs();
    } catch (...) {
      response_.failure = current_failure();
    }
    if (!undo_steps_.empty()) {
      auto undo = [members = members_, steps = std::move(undo_steps_)] {
        for (const auto& undo_step : std::views::reverse(steps)) undo_step();
      };
      if (response_.failure) {
        undo();
      } else if (request_.may_be_undone) {
        response_.undo = std::move(undo);
      }
    }
    request_.respond(std::move(response_));
  }

  void collect_outputs() {
    for (const WantedOutput& wanted : request_.outputs) {
      if (!tensors_.contains(wanted.name)) {
        if (is_branch_) continue;
        refuse(Status::internal, "ensemble {} has no {}, since a step left out one of its outputs",
               quote(config_.name), quote(wanted.name));
      }
      const Tensor& made = tensors_.at(wanted.name);
      response_.outputs.emplace(wanted.name,
                                as_client_sees(config_, require_output(config_, wanted.name),
                                               wanted.may_stay_on_device ? made : on_host(made)));
    }
    if (request_.take_outputs) request_.take_outputs(response_.outputs);
    if (!is_branch_) statistics_.record_execution(request_.rows, response_.timing);
  }

  // The request keeps the ensemble, and so these three, alive.
  const ModelConfig& config_;
  Statistics& statistics_;
  const std::atomic<bool>& aborted_;
  const std::vector<ModelPtr> members_;
  std::vector<bool> submitted_;
  Request request_;
  std::mutex mutex_;
  NamedTensors tensors_;
  size_t running_ = 0;
  Response response_;
  std::vector<std::function<void()>> undo_steps_;  ///< For the sequences that have moved on.
  SequenceTurns branches_;
  bool is_branch_ = false;
};

bool may_keep_state(const ModelPtr& member) {
  return member->config().sequence_batching || member->config().is_ensemble();
}

class Ensemble final : public Scheduler {
 public:
  Ensemble(const ModelConfig& config, Statistics& statistics, FindMember find_member,
           size_t max_queue_size)
      : config_(config),
        statistics_(statistics),
        find_member_(std::move(find_member)),
        max_queue_size_(max_queue_size) {}

  /// The members are found afresh for each request, which then keeps them through any reload.
  void enqueue(Request& request) override {
    std::vector<ModelPtr> members;
    for (const EnsembleStep& step : config_.steps) {
      members.push_back(find_member_(step, request.scheduling));
      for (const auto& [own, shared] : step.outputs) require_output(members.back()->config(), own);
    }
    const std::optional<SequenceId> sequence = request.scheduling.sequence;
    if (!sequence || std::ranges::none_of(members, may_keep_state))
      return make_passage(std::move(members), request)->start();

    // A failure undoes the earlier steps, so the next request must not yet have built on them.
    if (const size_t waiting = turns_.waiting(); waiting >= max_queue_size_) {
      refuse(Status::unavailable, "the queue of model {} is full: {} requests are waiting",
             quote(config_.name), waiting);
    }
    request.respond = [this, sequence, respond = std::move(request.respond)](Response response) {
      respond(std::move(response));
      turns_.end(*sequence);
    };
    turns_.add(*sequence,
               [passage = make_passage(std::move(members), request)] { passage->start(); });
  }

  void abort() override { aborted_ = true; }

  size_t waiting() const override { return turns_.waiting(); }

  void add_cache_owners(std::vector<uint64_t>& owners) const override {
    for (const EnsembleStep& step : config_.steps) {
      const std::vector<uint64_t> more = find_member_(step, {})->cache_owners();
      owners.insert(owners.end(), more.begin(), more.end());
    }
  }

 private:
  std::shared_ptr<Passage> make_passage(std::vector<ModelPtr> members, Request& request) {
    return std::make_shared<Passage>(config_, statistics_, std::move(members), std::move(request),
                                     aborted_);
  }

  const ModelConfig& config_;
  Statistics& statistics_;
  const FindMember find_member_;
  const size_t max_queue_size_;
  std::atomic<bool> aborted_ = false;
  SequenceTurns turns_;
};

using Types = std::map<std::string, DType>;

void check_step(const ModelConfig& ensemble, const EnsembleStep& step, const ModelConfig& member,
                Types& types) {
  if (member.batches() && member.max_batch_size < ensemble.max_batch_size) {
    reject("max_batch_size is {}, but that of step {} is only {}", ensemble.max_batch_size,
           quote(step.model), member.max_batch_size);
  }
  for (const TensorSpec& input : member.inputs) {
    if (!input.optional && !step.inputs.contains(input.name)) {
      reject("the input_map of step {} lacks {}", quote(step.model), quote(input.name));
    }
  }
  for (const auto& [own, shared] : step.inputs) {
    const DType dtype = require_input(member, own).dtype;
    if (types.at(shared) != dtype) {
      reject("{} is {}, but step {} takes it as {}", quote(shared), wire_name(types.at(shared)),
             quote(step.model), wire_name(dtype));
    }
  }
  for (const auto& [own, shared] : step.outputs) {
    if (!types.emplace(shared, require_output(member, own).dtype).second) {
      reject("{} has more than one source", quote(shared));
    }
  }
}

const std::string* first_missing_input(const EnsembleStep& step, const Types& types) {
  for (const auto& [own, shared] : step.inputs) {
    if (!types.contains(shared)) return &shared;
  }
  return nullptr;
}

void inherit(ModelConfig& ensemble, const ModelConfig& member) {
  if (member.is_decoupled && std::exchange(ensemble.is_decoupled, true))
    refuse(Status::unsupported, "only one step of an ensemble may be decoupled");
  if (member.is_decoupled && ensemble.cache_responses)
    reject("the responses of a decoupled model cannot be cached");
  if (!member.is_python) return;
  for (TensorSpec& output : ensemble.outputs) output.dims_are_a_hint = true;
}

}  // namespace

void complete_ensemble(ModelConfig& config, const FindMember& find_member) {
  Types types;
  for (const TensorSpec& input : config.inputs) types.emplace(input.name, input.dtype);
  std::vector<const EnsembleStep*> left;
  for (const EnsembleStep& step : config.steps) left.push_back(&step);
  while (!left.empty()) {
    const auto next = std::ranges::find_if(
        left, [&](const EnsembleStep* step) { return !first_missing_input(*step, types); });
    if (next == left.end()) {
      reject("step {} reads {}, which is neither an input nor made by a step that can run before",
             quote(left.front()->model), quote(*first_missing_input(*left.front(), types)));
    }
    const ModelPtr member = find_member(**next, {});
    check_step(config, **next, member->config(), types);
    inherit(config, member->config());
    left.erase(next);
  }
  for (const TensorSpec& output : config.outputs) {
    const auto made = types.find(output.name);
    if (made == types.end() || find_spec(config.inputs, output.name) != nullptr) {
      reject("no step makes output {}", quote(output.name));
    }
    if (made->second != output.dtype) {
      reject("output {} is declared {}, but its step makes {}", quote(output.name),
             wire_name(output.dtype), wire_name(made->second));
    }
  }
}

std::unique_ptr<Scheduler> make_ensemble(const ModelConfig& config, Statistics& statistics,
                                         FindMember find_member, size_t max_queue_size) {
  return std::make_unique<Ensemble>(config, statistics, std::move(find_member), max_queue_size);
}

}  // namespace headrace::server
