#include "http/message.h"

#include "encoding/json_writer.h"

namespace headrace::server {
namespace {

int code_of(Status status) {
  switch (status) {
    case Status::forbidden: return 403;
    case Status::not_found: return 404;
    case Status::too_large: return 413;
    case Status::internal: return 500;
    case Status::unsupported: return 501;
    case Status::unavailable: return 503;
    default: return 400;
  }
}

}  // namespace

std::optional<std::string_view> HttpRequest::header(std::string_view name) const {
  for (const auto& [key, value] : headers) {
    if (key == name) return value;
  }
  return std::nullopt;
}

HttpResponse json_response(std::string json) { return {.body = {Bytes::holding(std::move(json))}}; }

HttpResponse error_response(int status, std::string_view message) {
  JsonWriter json;
  json.object([&] { json.key("error").value(message); });
  return {status, {Bytes::holding(json.finish())}};
}

HttpResponse error_response(const Failure& failure) {
  return error_response(code_of(failure.status), failure.message);
}

}  // namespace headrace::server
