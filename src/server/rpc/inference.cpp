#include "protocol/inference.h"

#include <google/protobuf/io/coded_stream.h>

#include <array>
#include <climits>
#include <utility>

#include "encoding/utf8.h"
#include "inference.pb.h"
#include "rpc/api.h"

namespace headrace::server {
namespace {

using inference::InferParameter;
using inference::ModelInferRequest;
using inference::ModelInferResponse;
using inference::ModelStreamInferResponse;
using InferencePtr = std::shared_ptr<Inference>;
using RequestPtr = std::shared_ptr<const ModelInferRequest>;

Parameters read_parameters(const google::protobuf::Map<std::string, InferParameter>& given) {
  Parameters parameters;
  for (const auto& [name, value] : given) {
    if (value.has_bool_param()) parameters.add(name, value.bool_param());
    if (value.has_int64_param()) parameters.add(name, value.int64_param());
    if (value.has_uint64_param()) parameters.add(name, value.uint64_param());
    if (value.has_double_param()) parameters.add(name, value.double_param());
    if (value.has_string_param()) parameters.add(name, value.string_param());
  }
  return parameters;
}

void write_parameter(InferParameter& parameter, const Parameters::Value& value) {
  if (const auto* flag = std::get_if<bool>(&value)) parameter.set_bool_param(*flag);
  if (const auto* number = std::get_if<int64_t>(&value)) parameter.set_int64_param(*number);
  if (const auto* number = std::get_if<double>(&value)) parameter.set_double_param(*number);
  if (const auto* string = std::get_if<std::string>(&value)) parameter.set_string_param(*string);
  if (const auto* count = std::get_if<uint64_t>(&value)) {
    // Clients look for Python's integers under int64_param.
    if (std::in_range<int64_t>(*count))
      return parameter.set_int64_param(static_cast<int64_t>(*count));
    parameter.set_uint64_param(*count);
  }
}

template <class T>
const auto& field_for(const inference::InferTensorContents& contents) {
  if constexpr (std::same_as<T, bool>) {
    return contents.bool_contents();
  } else if constexpr (std::same_as<T, std::string>) {
    return contents.bytes_contents();
  } else if constexpr (std::same_as<T, float>) {
    return contents.fp32_contents();
  } else if constexpr (std::same_as<T, double>) {
    return contents.fp64_contents();
  } else if constexpr (std::same_as<T, int64_t>) {
    return contents.int64_contents();
  } else if constexpr (std::same_as<T, uint64_t>) {
    return contents.uint64_contents();
  } else if constexpr (std::signed_integral<T>) {
    return contents.int_contents();
  } else {
    return contents.uint_contents();
  }
}

Tensor read_contents(const inference::InferTensorContents& contents, DType dtype,
                     const Shape& shape) {
  Tensor tensor;
  const bool has_field = with_element_type(dtype, [&]<class T>(std::type_identity<T>) {
    const auto& values = field_for<T>(contents);
    if (values.size() != count_elements(shape)) {
      reject("shape {} has {} elements, but the contents have {} of type {}", describe(shape),
             count_elements(shape), values.size(), wire_name(dtype));
    }
    tensor = Tensor(dtype, shape);
    T* element = tensor.elements<T>().data();
    for (const auto& value : values) {
      if constexpr (std::integral<T> && !std::same_as<T, bool>) {
        if (!std::in_range<T>(value))
          reject("{} is not a value of type {}", value, wire_name(dtype));
      }
      *element++ = static_cast<T>(value);
    }
  });
  if (!has_field) reject("{} must come in raw_input_contents", wire_name(dtype));
  return tensor;
}

InferencePtr decode(Server& server, const Rpc& rpc, const ModelInferRequest& request) {
  auto call = std::make_shared<Inference>(server, request.model_name(), request.model_version(),
                                          request.id(), read_parameters(request.parameters()));
  constexpr size_t kRoomForNamesAndShapes = 1 << 20;
  call->limit_outputs(INT_MAX - kRoomForNamesAndShapes);
  const auto& raw = request.raw_input_contents();
  int raw_used = 0;
  for (const ModelInferRequest::InferInputTensor& input : request.inputs()) {
    const auto read = [&](DType dtype, Shape shape) {
      if (raw.empty()) return read_contents(input.contents(), dtype, shape);
      if (input.has_contents()) reject("contents cannot be mixed with raw_input_contents");
      if (raw_used == raw.size()) reject("raw_input_contents has no entry left for it");
      return decode_tensor(dtype, std::move(shape), raw[raw_used++]);
    };
    call->add_input(input.name(), input.datatype(), {input.shape().begin(), input.shape().end()},
                    read_parameters(input.parameters()), read);
  }
  if (raw_used != raw.size()) {
    reject("raw_input_contents has {} entries, but the inputs take {}", raw.size(), raw_used);
  }
  for (const auto& output : request.outputs())
    call->add_output(output.name(), read_parameters(output.parameters()), true);
  if (request.outputs().empty()) call->add_all_outputs(true);
  call->trace(rpc.metadata("traceparent"));
  return call;
}

/// What goes before the bytes of a field of variable length.
Bytes field_prefix(int number, size_t size) {
  using google::protobuf::io::CodedOutputStream;
  constexpr uint32_t kLengthDelimited = 2;
  std::array<uint8_t, 16> prefix{};
  uint8_t* end = CodedOutputStream::WriteTagToArray(number << 3 | kLengthDelimited, prefix.data());
  end = CodedOutputStream::WriteVarint64ToArray(size, end);
  return Bytes::holding({prefix.data(), end});
}

/// Where a response stands among those to its request.
enum class Place : uint8_t { unary, in_stream, last_in_stream };

void mark(ModelInferResponse& response, Place place) {
  if (place == Place::unary) return;
  (*response.mutable_parameters())["triton_final_response"].set_bool_param(place ==
                                                                           Place::last_in_stream);
}

/// The tensors' bytes are appended as they lie, rather than copied into the message.
Payload encode(Server& server, Inference& call, const Response& made, Place place) {
  call.accept(made);
  ModelInferResponse response;
  response.set_model_name(call.config().name);
  response.set_model_version(std::to_string(call.version()));
  response.set_id(call.id());
  for (const auto& [name, value] : made.parameters)
    write_parameter((*response.mutable_parameters())[name], value);
  mark(response, place);
  Payload message(1);
  for (const Inference::Output& output : call.results()) {
    ModelInferResponse::InferOutputTensor& tensor = *response.add_outputs();
    tensor.set_name(output.name);
    tensor.set_datatype(std::string(wire_name(output.tensor.dtype())));
    tensor.mutable_shape()->Add(output.tensor.shape().begin(), output.tensor.shape().end());
    // Clients find an output's bytes by its index, so one in shared memory has an empty entry.
    Bytes bytes = output.shared ? Bytes() : encode_tensor(output.tensor);
    message.push_back(
        field_prefix(ModelInferResponse::kRawOutputContentsFieldNumber, bytes.view.size()));
    if (!bytes.view.empty()) message.push_back(std::move(bytes));
  }
  message.front() = Bytes::holding(response.SerializeAsString());
  if (place != Place::unary) {
    message.insert(
        message.begin(),
        field_prefix(ModelStreamInferResponse::kInferResponseFieldNumber, total_size(message)));
  }
  if (total_size(message) > INT_MAX) {
    refuse(Status::too_large, "the outputs take {} bytes, more than a gRPC message holds",
           total_size(message));
  }
  if (!made.backlog) server.pending_bytes.count_unsent(message);
  return message;
}

/// Gives a response to `answer`, away from the model's thread if encoding it takes long.
template <class Answer>
std::function<void(Response)> in_order(const RpcPtr& rpc, const InferencePtr& call, Answer answer) {
  return [rpc, call, answer = std::move(answer)](Response response) {
    const bool is_quick = call->is_quick_to_encode(response, rpc->compresses());
    rpc->run_in_order([answer, response = std::move(response)] { answer(response); }, is_quick);
  };
}

void submit_unary(Server& server, const RpcPtr& rpc, const ModelInferRequest& request) {
  const InferencePtr call = decode(server, *rpc, request);
  call->submit(
      ByteBudget::Share(server.pending_bytes), [rpc] { return rpc->is_cancelled(); },
      in_order(rpc, call, [&server, rpc, call](const Response& response) {
        try {
          rpc->finish_with(encode(server, *call, response, Place::unary));
        } catch (...) {
          rpc->finish(current_failure());
        }
      }));
}

RequestPtr parse_request(const std::optional<std::string>& bytes) {
  return std::make_shared<ModelInferRequest>(parse_message<ModelInferRequest>(bytes));
}

/// ModelStreamInfer. A request that fails gets an error_message, and the stream goes on.
class InferenceStream final : public OpenStream,
                              public std::enable_shared_from_this<InferenceStream> {
 public:
  InferenceStream(Server& server, RpcPtr rpc)
      : server_(server),
        rpc_(std::move(rpc)),
        errors_end_it_(rpc_->metadata("triton_grpc_error") == "true") {}

  void read_next() {
    rpc_->read([self = shared_from_this()](const std::optional<std::string>& bytes) {
      self->received(bytes);
    });
  }

  void close() override {
    const std::scoped_lock lock(mutex_);
    end_with(Failure{Status::unavailable, "the server is shutting down"});
  }

 private:
  /// A client that does not take its answers is not read from either.
  static constexpr size_t kMostOwed = 1024;

  /// Needs the lock.
  void end_with(std::optional<Failure> failure) {
    if (!ending_) last_word_ = std::move(failure);
    ending_ = true;
    if (owed_ == 0) rpc_->finish(last_word_);
  }

  void received(const std::optional<std::string>& bytes) {
    std::unique_lock lock(mutex_);
    if (!bytes || ending_) return end_with(std::nullopt);
    ++owed_;
    paused_ = owed_ == kMostOwed;
    if (!paused_) read_next();
    lock.unlock();

    std::string id;
    try {
      const RequestPtr request = parse_request(bytes);
      id = request->id();
      const auto self = shared_from_this();
      with_model(
          server_, request->model_name(), bytes->size(),
          [self, request] { self->submit(*request); },
          [self, id](const Failure& failure) { self->report(id, failure); });
    } catch (...) {
      report(id, current_failure());
    }
  }

  void submit(const ModelInferRequest& request) {
    const InferencePtr call = decode(server_, *rpc_, request);
    const auto flag = request.parameters().find("triton_enable_empty_final_response");
    const bool sends_empty = flag != request.parameters().end() && flag->second.bool_param();
    const auto answer_as = [&](Place place) {
      return in_order(
          rpc_, call,
          [self = shared_from_this(), call, place, sends_empty](const Response& response) {
            if (response.is_empty && !sends_empty) return self->settle();
            try {
              self->send(encode(self->server_, *call, response, place), place, response.backlog);
            } catch (...) {
              self->report(call->id(), current_failure(), place, response.backlog);
            }
          });
    };
    call->submit(
        ByteBudget::Share(server_.pending_bytes), [rpc = rpc_] { return rpc->is_cancelled(); },
        answer_as(Place::last_in_stream),
        call->config().is_decoupled ? answer_as(Place::in_stream) : nullptr);
  }

  void report(const std::string& id, const Failure& failure, Place place = Place::last_in_stream,
              const std::shared_ptr<void>& backlog = nullptr) {
    if (errors_end_it_) {
      rpc_->finish(failure);
      if (place == Place::last_in_stream) settle();
      return;
    }
    ModelStreamInferResponse response;
    // Clients take an empty message for no error.
    response.set_error_message(failure.message.empty() ? "the model failed"
                                                       : as_utf8(failure.message));
    response.mutable_infer_response()->set_id(id);
    mark(*response.mutable_infer_response(), place);
    send({Bytes::holding(response.SerializeAsString())}, place, backlog);
  }

  void send(Payload message, Place place, const std::shared_ptr<void>& backlog) {
    rpc_->write(std::move(message), [self = shared_from_this(), place, backlog] {
      if (place == Place::last_in_stream) self->settle();
    });
  }

  void settle() {
    const std::scoped_lock lock(mutex_);
    --owed_;
    if (ending_) return end_with(std::nullopt);
    if (!paused_) return;
    paused_ = false;
    read_next();
  }

  Server& server_;
  const RpcPtr rpc_;
  const bool errors_end_it_;
  std::mutex mutex_;
  size_t owed_ = 0;
  bool paused_ = false, ending_ = false;
  std::optional<Failure> last_word_;
};

}  // namespace

void handle_rpc_inference(Server& server, const RpcPtr& rpc) {
  rpc->read([&server, rpc](const std::optional<std::string>& bytes) {
    if (bytes) ByteBudget::Share(server.pending_bytes).require_room(bytes->size());
    const RequestPtr request = parse_request(bytes);
    with_model(
        server, request->model_name(), bytes.value().size(),
        [&server, rpc, request] { submit_unary(server, rpc, *request); },
        [rpc](const Failure& failure) { rpc->finish(failure); });
  });
}

std::shared_ptr<OpenStream> open_inference_stream(Server& server, const RpcPtr& rpc) {
  const auto stream = std::make_shared<InferenceStream>(server, rpc);
  stream->read_next();
  return stream;
}

}  // namespace headrace::server
