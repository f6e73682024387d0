#include "protocol/inference.h"

#include <algorithm>

#include "http/api.h"
#include "http/compression.h"
#include "http/json_tensor.h"
#include "model/parameters_json.h"

namespace headrace::server {
namespace {

using InferencePtr = std::shared_ptr<Inference>;

/// `binary` is what follows the JSON. The input's share is taken off its front.
void read_input(Inference& call, const Json& input, std::string_view& binary) {
  const Parameters parameters = read_parameters(as_object(input, "an input"));
  const Json* data = find(input, "data");
  const std::optional<uint64_t> size = parameters.count("binary_data_size");
  const std::string_view name = as_string(require(input, "name"), "name");
  if ((data != nullptr) + size.has_value() + (parameters.find("shared_memory_region") != nullptr) !=
      1) {
    reject("input {} needs just one of data, binary_data_size and shared_memory_region",
           quote(name));
  }
  call.add_input(name, as_string(require(input, "datatype"), "datatype"),
                 read_shape(require(input, "shape")), parameters, [&](DType dtype, Shape shape) {
                   if (!size) return read_json_tensor(*data, dtype, std::move(shape));
                   if (*size > binary.size()) {
                     reject("binary_data_size is {}, but {} bytes are left in the body", *size,
                            binary.size());
                   }
                   const std::string_view bytes = binary.substr(0, *size);
                   binary.remove_prefix(*size);
                   return decode_tensor(dtype, std::move(shape), bytes);
                 });
}

void read_outputs(Inference& call, const Json& root, bool binary) {
  if (const Json* outputs = find(root, "outputs")) {
    for (const Json& output : as_array(*outputs, "outputs")) {
      const Parameters parameters = read_parameters(as_object(output, "an output"));
      call.add_output(as_string(require(output, "name"), "name"), parameters, binary);
    }
  }
  if (call.outputs().empty()) call.add_all_outputs(binary);
  // Checked before the model runs, which may move a sequence on.
  for (const Inference::Output& output : call.outputs()) {
    if (output.binary || output.shared || output.classes > 0) continue;
    require_json_form(find_spec(call.config().outputs, output.name)->dtype);
  }
}

InferencePtr read_request(Server& server, const Subject& model, std::string json,
                          std::string_view binary) {
  const JsonBody body(std::move(json));
  const Json& root = body.root();
  const Json* id = find(root, "id");
  const Parameters parameters = read_parameters(root);
  auto call = std::make_shared<Inference>(server, model.name, model.version,
                                          std::string(id ? as_string(*id, "id") : ""), parameters);
  for (const Json& input : as_array(require(root, "inputs"), "inputs"))
    read_input(*call, input, binary);
  if (!binary.empty()) reject("the body has {} bytes that no input accounts for", binary.size());
  read_outputs(*call, root, parameters.flag("binary_data_output").value_or(false));
  return call;
}

/// A body with no JSON: the elements of the model's one input, whose shape their count decides.
InferencePtr read_raw_request(Server& server, const Subject& model, std::string_view body) {
  auto call = std::make_shared<Inference>(server, model.name, model.version, "", Parameters());
  const ModelConfig& config = call->config();
  if (config.inputs.size() != 1) {
    reject("a body without JSON is one input, but the model has {}", config.inputs.size());
  }
  const TensorSpec& input = config.inputs.front();
  Shape shape = config.with_batch_axis(input.dims.value_or(Shape{-1}), 1);
  if (std::ranges::count(shape, -1) > 1) {
    reject("a body without JSON cannot say how to fill the shape {}", describe(shape));
  }
  if (const auto free = std::ranges::find(shape, -1); free != shape.end()) {
    *free = 1;
    const size_t unit = std::max<size_t>(count_elements(shape) * size_of(input.dtype), 1);
    if (input.dtype != DType::string) *free = static_cast<int64_t>(body.size() / unit);
  }
  call->add_input(input.name, wire_name(input.dtype), shape, {}, [&](DType dtype, Shape whole) {
    if (dtype != DType::string) return decode_tensor(dtype, std::move(whole), body);
    if (count_elements(whole) != 1)
      reject("a body without JSON is one string, not {}", describe(whole));
    Tensor tensor(dtype, std::move(whole));
    tensor.elements<std::string>().front() = body;
    return tensor;
  });
  call->add_all_outputs(true);
  return call;
}

InferencePtr decode(Server& server, const Subject& model, HttpRequest& request) {
  const std::string_view body = request.body;
  const std::optional<std::string_view> stated = request.header("inference-header-content-length");
  if (!stated) return read_request(server, model, std::move(request.body), {});
  const std::optional<size_t> json_size = parse_number<size_t>(*stated);
  if (!json_size || *json_size > body.size()) {
    reject("Inference-Header-Content-Length is {}, but the body has {} bytes", quote(*stated),
           body.size());
  }
  if (*json_size == 0) return read_raw_request(server, model, body);
  return read_request(server, model, std::string(body.substr(0, *json_size)),
                      body.substr(*json_size));
}

void write_output(JsonWriter& json, const Inference::Output& output, Payload& binary) {
  json.key("name").value(output.name);
  json.key("datatype").value(wire_name(output.tensor.dtype()));
  json.key("shape").values(output.tensor.shape());
  // Triton's C++ client takes any parameters to mean binary data.
  if (output.shared) return;
  if (output.binary) {
    binary.push_back(encode_tensor(output.tensor));
    json.key("parameters").object([&] {
      json.key("binary_data_size").value(binary.back().view.size());
    });
  } else {
    write_json_tensor(json.key("data"), output.tensor);
  }
}

HttpResponse encode(const Inference& call, const Parameters& parameters) {
  HttpResponse response{.body = Payload(1)};
  JsonWriter json;
  json.object([&] {
    if (!call.id().empty()) json.key("id").value(call.id());
    json.key("model_name").value(call.config().name);
    json.key("model_version").value(std::to_string(call.version()));
    if (!parameters.empty())
      json.key("parameters").object([&] { write_parameters(json, parameters); });
    json.key("outputs").array([&] {
      for (const Inference::Output& output : call.results()) {
        json.object([&] { write_output(json, output, response.body); });
      }
    });
  });
  response.body.front() = Bytes::holding(json.finish());
  if (response.body.size() > 1) {
    response.content_type = "application/octet-stream";
    response.more_headers =
        text("Inference-Header-Content-Length: {}\r\n", response.body.front().view.size());
  }
  return response;
}

}  // namespace

void handle_http_inference(Server& server, const Subject& model, HttpExchange& exchange) {
  const InferencePtr call = decode(server, model, exchange.request());
  call->trace(exchange.request().header("traceparent"));
  std::string().swap(exchange.request().body);
  call->submit(
      std::move(exchange.request().share), [&exchange] { return exchange.client_has_gone(); },
      [&exchange, call](Response response) {
        const bool reply_here =
            response.thread_is_free &&
            call->is_quick_to_encode(response, !encoding_of_answer(exchange.request()).empty());
        auto make = [&exchange, call, response = std::move(response)] {
          call->accept(response);
          HttpResponse encoded = encode(*call, response.parameters);
          compress_body(exchange.request(), encoded);
          return encoded;
        };
        if (reply_here) return exchange.reply_here(std::move(make));
        exchange.reply(std::move(make));
      });
}

}  // namespace headrace::server
