#include <algorithm>

#include "http/api.h"
#include "http/json_tensor.h"
#include "model/parameters_json.h"
#include "protocol/inference.h"

namespace headrace::server {
namespace {

using InferencePtr = std::shared_ptr<Inference>;

/// One row, whose last free axis takes the elements that the fixed ones leave.
Shape shape_for(const ModelConfig& config, const TensorSpec& input, int64_t elements) {
  Shape shape = input.dims.value_or(Shape{-1});
  const auto last_free = std::find(shape.rbegin(), shape.rend(), -1);
  std::ranges::replace(shape, -1, 1);
  if (last_free != shape.rend())
    *last_free = elements / std::max<int64_t>(count_elements(shape), 1);
  return config.with_batch_axis(shape, 1);
}

/// A member is the model's input of its name, or else a parameter.
InferencePtr decode(Server& server, const Subject& model, HttpRequest& request) {
  const JsonBody body(std::move(request.body));
  const Json& root = body.root();
  const ModelPtr found = server.repository.catalog().find(model.name, parse_version(model.version));
  std::vector<std::pair<const TensorSpec*, const Json*>> inputs;
  Parameters parameters;
  const auto sort_members = [&](const Json& object) {
    for (const auto& [key, value] : object.GetObject()) {
      const std::string_view name = as_string(key, "a key");
      if (const TensorSpec* input = find_spec(found->config().inputs, name)) {
        if (!value.IsNull()) inputs.emplace_back(input, &value);
      } else if (&object != &root || (name != "parameters" && name != "id")) {
        add_parameter(parameters, std::string(name), value);
      }
    }
  };
  sort_members(root);
  if (const Json* more = find(root, "parameters"); more && more->IsObject()) sort_members(*more);

  const Json* id = find_spec(found->config().inputs, "id") ? nullptr : find(root, "id");
  auto call = std::make_shared<Inference>(server, model.name, model.version,
                                          std::string(id ? as_string(*id, "id") : ""), parameters);
  for (const auto& [input, data] : inputs) {
    call->add_input(input->name, wire_name(input->dtype),
                    shape_for(found->config(), *input, count_json_elements(*data)), {},
                    [data = data](DType dtype, Shape shape) {
                      return read_json_elements(*data, dtype, std::move(shape));
                    });
  }
  call->add_all_outputs(false);
  for (const TensorSpec& output : call->config().outputs) require_json_form(output.dtype);
  call->trace(request.header("traceparent"));
  return call;
}

std::string encode(Inference& call, const Response& response) {
  call.accept(response);
  JsonWriter json;
  json.object([&] {
    if (!call.id().empty()) json.key("id").value(call.id());
    json.key("model_name").value(call.config().name);
    json.key("model_version").value(std::to_string(call.version()));
    write_parameters(json, response.parameters);
    for (const Inference::Output& output : call.results())
      write_json_elements(json.key(output.name), output.tensor);
  });
  return json.finish();
}

/// A server-sent event. The first sets the status of the whole answer.
HttpResponse make_event(Inference& call, const Response& response) {
  HttpResponse event;
  try {
    if (!response.is_empty) event = json_response(encode(call, response));
  } catch (...) {
    event = error_response(current_failure());
  }
  if (!event.body.empty())
    event.body = {{"data: ", response.backlog}, event.body.front(), {"\n\n", nullptr}};
  event.content_type = "text/event-stream; charset=utf-8";
  event.more_headers = "Cache-Control: no-cache\r\n";
  return event;
}

/// Gathers the responses of a model that is to give just one.
class SoleResponse {
 public:
  void add(Response response) {
    if (response.is_empty) return;
    if (++count_ == 1 || response.failure) response_ = std::move(response);
  }

  bool has_too_many() const { return count_ > 1; }

  const Response& get() const {
    const bool was_stopped = response_.failure && response_.failure->status == Status::cancelled;
    if (count_ == 1 || (response_.failure && !was_stopped)) return response_;
    reject("generate needs just one response, but the model gave {}; use generate_stream",
           count_ == 0 ? "none" : "more");
  }

 private:
  std::atomic<size_t> count_ = 0;
  Response response_;
};

}  // namespace

void handle_generate(Server& server, const Subject& model, HttpExchange& exchange) {
  const InferencePtr call = decode(server, model, exchange.request());
  const auto sole = std::make_shared<SoleResponse>();
  call->submit(
      std::move(exchange.request().share),
      [&exchange, sole] { return sole->has_too_many() || exchange.client_has_gone(); },
      [&exchange, call, sole](Response response) {
        sole->add(std::move(response));
        exchange.reply([call, sole] { return json_response(encode(*call, sole->get())); });
      },
      [sole](Response response) { sole->add(std::move(response)); });
}

void handle_generate_stream(Server& server, const Subject& model, HttpExchange& exchange) {
  const InferencePtr call = decode(server, model, exchange.request());
  const auto send_with = [&](auto reply) {
    return [&exchange, call, reply](Response response) {
      (exchange.*
       reply)([call, response = std::move(response)] { return make_event(*call, response); });
    };
  };
  call->submit(
      std::move(exchange.request().share), [&exchange] { return exchange.client_has_gone(); },
      send_with(&HttpExchange::reply), send_with(&HttpExchange::reply_in_part));
}

}  // namespace headrace::server
