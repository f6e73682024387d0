#include "protocol/inference.h"

#include <algorithm>
#include <array>

#include "encoding/utf8.h"
#include "model/signature.h"
#include "protocol/classification.h"
#include "trace/span.h"

namespace headrace::server {
namespace {

std::optional<SequenceId> read_sequence(const Parameters& parameters) {
  constexpr size_t kLongest = 128;
  const Parameters::Value* value = parameters.find("sequence_id");
  if (const auto* name = std::get_if<std::string>(value)) {
    if (name->size() > kLongest) reject("sequence_id is longer than {} bytes", kLongest);
    return name->empty() ? std::nullopt : std::optional<SequenceId>(*name);
  }
  // gRPC clients send IDs of 2^63 and over as negative numbers.
  const auto* wrapped = std::get_if<int64_t>(value);
  const uint64_t number =
      wrapped != nullptr ? *wrapped : parameters.count("sequence_id").value_or(0);
  return number == 0 ? std::nullopt : std::optional<SequenceId>(number);
}

Scheduling read_scheduling(const Parameters& parameters) {
  return {read_sequence(parameters), parameters.flag("sequence_start").value_or(false),
          parameters.flag("sequence_end").value_or(false), parameters.count("priority").value_or(0),
          from_microseconds(parameters.count("timeout").value_or(0))};
}

Parameters for_the_model(const Parameters& parameters) {
  constexpr std::array<std::string_view, 6> kOwn = {
      "sequence_id", "sequence_start", "sequence_end", "priority", "timeout", "binary_data_output"};
  Parameters passed;
  for (const auto& [name, value] : parameters) {
    if (std::ranges::count(kOwn, name) == 0 && !name.starts_with("triton_"))
      passed.add(name, value);
  }
  return passed;
}

/// Names the tensor in whatever `action` refuses.
template <class Action>
void concerning(std::string_view role, std::string_view name, const Action& action) {
  try {
    action();
  } catch (const Refusal& refusal) {
    refuse(refusal.status(), "{} {}: {}", role, quote(name), refusal.what());
  }
}

void require_utf8(const Tensor& tensor) {
  if (tensor.dtype() != DType::string) return;
  for (const std::string& element : tensor.elements<std::string>()) {
    if (!is_utf8(element))
      reject("a string that is not UTF-8 has no form in JSON; use binary data");
  }
}

}  // namespace

Inference::Inference(Server& server, std::string_view model, std::string_view version,
                     std::string id, const Parameters& parameters)
    : server_(server), in_flight_(server.inferences_in_flight), id_(std::move(id)) {
  request_.scheduling = read_scheduling(parameters);
  is_in_sequence_ = request_.scheduling.sequence.has_value();
  if (server.draining && !request_.scheduling.continues_sequence()) {
    refuse(Status::unavailable, "the server is shutting down");
  }
  const std::optional<int64_t> number = parse_version(version);
  request_.scheduling.names_version = number.has_value();
  model_ = server.repository.catalog().find(model, number, request_.scheduling);
  if (config().is_python || config().is_ensemble()) request_.parameters = for_the_model(parameters);
}

Inference::~Inference() {
  if (span_) span_->finish({});
}

void Inference::trace(std::optional<std::string_view> traceparent) {
  request_.trace = span_ = server_.tracer.sample(config().name, traceparent);
}

std::optional<SharedRange> Inference::shared_range(const Parameters& parameters) const {
  const std::string* region = parameters.string("shared_memory_region");
  const std::optional<uint64_t> size = parameters.count("shared_memory_byte_size");
  if (region == nullptr && !size) return std::nullopt;
  if (region == nullptr || !size) {
    reject("shared_memory_region and shared_memory_byte_size go together");
  }
  return server_.shared_memory.range(*region, parameters.count("shared_memory_offset").value_or(0),
                                     *size);
}

void Inference::add_input(std::string_view name, std::string_view datatype, Shape shape,
                          const Parameters& parameters, const ReadTensor& read) {
  concerning("input", name, [&] {
    const std::optional<DType> dtype = from_wire_name(datatype);
    if (!dtype) reject("{} is not a datatype", quote(datatype));
    count_elements(shape);
    const std::optional<SharedRange> shared = shared_range(parameters);
    Tensor tensor =
        shared ? shared->read(*dtype, std::move(shape)) : read(*dtype, std::move(shape));
    if (!request_.inputs.emplace(name, std::move(tensor)).second) reject("it is given twice");
  });
  // A call may name one large region any number of times, so a wrong name ends it at once.
  if (request_.inputs.size() > config().inputs.size()) accept_inputs(config(), request_);
}

void Inference::add_output(std::string_view name, const Parameters& parameters, bool binary) {
  const TensorSpec& spec = require_output(config(), name);
  concerning("output", name, [&] {
    if (std::ranges::count(outputs_, name, &Output::name) > 0) reject("it is asked for twice");
    const Output& output = outputs_.emplace_back(
        Output{spec.name, parameters.count("classification").value_or(0), shared_range(parameters),
               parameters.flag("binary_data").value_or(binary)});
    if (output.classes > 0 && spec.dtype == DType::string) reject("strings cannot be classified");
  });
}

void Inference::add_all_outputs(bool binary) {
  for (const TensorSpec& spec : config().outputs)
    outputs_.push_back({.name = spec.name, .binary = binary});
}

void Inference::submit(ByteBudget::Share share, std::function<bool()> abandoned,
                       std::function<void(Response)> respond,
                       std::function<void(Response)> respond_in_part) {
  size_t input_bytes = id_.size() + request_.parameters.byte_count();
  for (const auto& [name, tensor] : request_.inputs)
    input_bytes += bytes_of(tensor, sizeof(std::string));
  server_.pending_bytes.require_room_for_answer(model_->answer_bytes(), 1);
  share.resize(input_bytes);
  share_ = std::move(share);
  for (const Output& output : outputs_) {
    const bool goes_to_gpu =
        output.shared && output.shared->region->description().device != Device::cpu();
    request_.outputs.push_back({output.name, goes_to_gpu});
  }
  if (request_.scheduling.sequence && !config().is_decoupled &&
      (config().sequence_batching || config().is_ensemble())) {
    request_.take_outputs = [this](const NamedTensors& made) {
      outputs_taken_ = true;
      take_outputs(made);
    };
  }
  request_.id = id_;
  request_.abandoned = std::move(abandoned);
  request_.respond = [this, respond = std::move(respond)](Response response) {
    if (!config().is_decoupled) count_until_encoded(response);
    respond(std::move(response));
  };
  if (config().is_decoupled) request_.respond_in_part = std::move(respond_in_part);
  // The answer may come, and this object go, before the call returns.
  const ModelPtr model = model_;
  model->submit(std::move(request_));
}

/// The last resort, for small requests that were all accepted before their large answers came.
void Inference::require_room_for_answer(size_t bytes) const {
  // A sequence has advanced by now.
  if (!is_in_sequence_) server_.pending_bytes.require_room_for_answer(bytes, 2);
}

/// A model may make answers faster than the network's threads encode them.
void Inference::count_until_encoded(Response& response) {
  size_t bytes = 0;
  for (const Output& output : outputs_) {
    const auto made = response.outputs.find(output.name);
    if (made != response.outputs.end() && !output.shared) bytes += bytes_of(made->second, 0);
  }
  try {
    require_room_for_answer(bytes);
    unencoded_ = server_.pending_bytes.count_unsent(bytes);
  } catch (...) {
    response = {current_failure()};
  }
}

bool Inference::is_quick_to_encode(const Response& response, bool compressed) const {
  constexpr size_t kMostBytes = 4096;
  if (response.failure) return true;
  size_t bytes = id_.size();
  for (const Output& output : outputs_taken_ ? results_ : outputs_) {
    const auto made = response.outputs.find(output.name);
    if (made == response.outputs.end()) continue;
    const Tensor& tensor = outputs_taken_ ? output.tensor : made->second;
    const bool is_text = tensor.dtype() == DType::string;
    const bool goes_as_it_lies = output.shared || (output.binary && !compressed);
    if (goes_as_it_lies && !is_text && output.classes == 0) continue;
    bytes += tensor.byte_count();
    if (!is_text || bytes > kMostBytes) continue;
    for (const std::string& element : tensor.elements<std::string>()) bytes += element.size();
  }
  return bytes <= kMostBytes;
}

void Inference::accept(const Response& response) {
  share_.release();
  unencoded_.reset();
  if (server_.log.verbose()) {
    server_.log.info(text("request {} to model {} version {}: {}", quote(id_), quote(config().name),
                          version(), response.failure ? response.failure->message : "answered"));
  }
  if (response.failure) throw Refusal(*response.failure);
  if (!outputs_taken_) take_outputs(response.outputs);
  model_->note_answer(answer_bytes_);
  // A stream's backlog has a limit of its own.
  if (!response.backlog) require_room_for_answer(answer_bytes_);
}

void Inference::take_outputs(const NamedTensors& made) {
  size_t message_bytes = id_.size();
  results_.clear();
  for (const Output& wanted : outputs_) {
    if (!made.contains(wanted.name)) continue;
    Output& output = results_.emplace_back(wanted);
    concerning("output", output.name, [&] {
      output.tensor = made.at(output.name);
      if (output.classes > 0) {
        output.tensor = classify(on_host(output.tensor), config().batches(), output.classes,
                                 require_output(config(), output.name).labels);
      }
      if (output.shared) {
        output.shared->write(output.tensor);
      } else {
        output.tensor = on_host(output.tensor);
        if (!output.binary) require_utf8(output.tensor);
        message_bytes += bytes_of(output.tensor, sizeof(uint32_t));
      }
    });
  }
  if (message_bytes > most_output_bytes_) {
    refuse(Status::too_large, "the outputs take {} bytes, more than a gRPC message holds",
           message_bytes);
  }
  answer_bytes_ = message_bytes;
}

}  // namespace headrace::server
