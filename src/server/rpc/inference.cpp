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

InferencePtr decode(Server& server, const ModelInferRequest& request) {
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

void mark_final(ModelInferResponse& response) {
  (*response.mutable_parameters())["triton_final_response"].set_bool_param(true);
}

/// The tensors' bytes are appended as they lie, rather than copied into the message.
Payload encode(const Inference& call, bool in_stream) {
  ModelInferResponse response;
  response.set_model_name(call.config().name);
  response.set_model_version(std::to_string(call.version()));
  response.set_id(call.id());
  if (in_stream) mark_final(response);
  Payload message(1);
  for (const Inference::Output& output : call.outputs()) {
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
  if (in_stream) {
    message.insert(
        message.begin(),
        field_prefix(ModelStreamInferResponse::kInferResponseFieldNumber, total_size(message)));
  }
  if (total_size(message) > INT_MAX) {
    refuse(Status::too_large, "the outputs take {} bytes, more than a gRPC message holds",
           total_size(message));
  }
  return message;
}

/// Gives the response to `answer`, away from the model's thread if encoding it takes long.
template <class Answer>
void submit_call(Server& server, const RpcPtr& rpc, const InferencePtr& call, Answer answer) {
  call->submit(
      ByteBudget::Share(server.pending_bytes), [rpc] { return rpc->is_cancelled(); },
      [rpc, call, answer = std::move(answer)](Response response) {
        const bool is_quick = call->is_quick_to_encode(response, rpc->compresses());
        rpc->run_in_order([answer, response = std::move(response)] { answer(response); }, is_quick);
      });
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
      const auto request = parse_message<ModelInferRequest>(bytes);
      id = request.id();
      submit(decode(server_, request));
    } catch (...) {
      report(id, current_failure());
    }
  }

  void submit(const InferencePtr& call) {
    submit_call(server_, rpc_, call, [self = shared_from_this(), call](const Response& response) {
      try {
        call->accept(response);
        self->send(encode(*call, true));
      } catch (...) {
        self->report(call->id(), current_failure());
      }
    });
  }

  void report(const std::string& id, const Failure& failure) {
    if (errors_end_it_) {
      rpc_->finish(failure);
      return settle();
    }
    ModelStreamInferResponse response;
    response.set_error_message(as_utf8(failure.message));
    response.mutable_infer_response()->set_id(id);
    mark_final(*response.mutable_infer_response());
    send({Bytes::holding(response.SerializeAsString())});
  }

  void send(Payload message) {
    rpc_->write(std::move(message), [self = shared_from_this()] { self->settle(); });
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
    const InferencePtr call = decode(server, parse_message<ModelInferRequest>(bytes));
    submit_call(server, rpc, call, [rpc, call](const Response& response) {
      try {
        call->accept(response);
        rpc->finish_with(encode(*call, false));
      } catch (...) {
        rpc->finish(current_failure());
      }
    });
  });
}

std::shared_ptr<OpenStream> open_inference_stream(Server& server, const RpcPtr& rpc) {
  const auto stream = std::make_shared<InferenceStream>(server, rpc);
  stream->read_next();
  return stream;
}

}  // namespace headrace::server
