#include "http/api.h"

#include <array>

#include "http/compression.h"
#include "http/control.h"
#include "protocol/access.h"

namespace headrace::server {
namespace {

struct Route {
  std::string_view method;
  /// After /v2. {name} and {any} are one segment; {model} is a name and perhaps /versions/N.
  std::string_view pattern;
  CallGroup group;
  routes::Answer* handler;  ///< Null for inference.
  void (*infer)(Server&, const Subject&, HttpExchange&) = nullptr;
};

// The first match wins, so /models/stats stands before /models/{model}.
constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/models/{model}/infer", CallGroup::inference, nullptr, handle_http_inference},
    {"GET", "", CallGroup::metadata, routes::server_metadata},
    {"GET", "/health/live", CallGroup::health, routes::server_live},
    {"GET", "/health/ready", CallGroup::health, routes::server_ready},
    {"GET", "/models/stats", CallGroup::statistics, routes::model_statistics},
    {"GET", "/models/{model}", CallGroup::metadata, routes::model_metadata},
    {"GET", "/models/{model}/ready", CallGroup::health, routes::model_ready},
    {"GET", "/models/{model}/config", CallGroup::model_config, routes::model_config},
    {"GET", "/models/{model}/stats", CallGroup::statistics, routes::model_statistics},
    {"POST", "/repository/index", CallGroup::model_repository, routes::repository_index},
    {"POST", "/repository/models/{name}/load", CallGroup::model_repository, routes::load_model},
    {"POST", "/repository/models/{name}/unload", CallGroup::model_repository, routes::unload_model},
    {"POST", "/repository/{any}/index", CallGroup::model_repository, routes::repository_index},
    {"POST", "/repository/{any}/models/{name}/load", CallGroup::model_repository,
     routes::load_model},
    {"POST", "/repository/{any}/models/{name}/unload", CallGroup::model_repository,
     routes::unload_model},
    {"GET", "/systemsharedmemory/status", CallGroup::shared_memory, routes::system_memory_status},
    {"GET", "/systemsharedmemory/region/{name}/status", CallGroup::shared_memory,
     routes::system_memory_status},
    {"POST", "/systemsharedmemory/region/{name}/register", CallGroup::shared_memory,
     routes::register_system_memory},
    {"POST", "/systemsharedmemory/unregister", CallGroup::shared_memory,
     routes::unregister_system_memory},
    {"POST", "/systemsharedmemory/region/{name}/unregister", CallGroup::shared_memory,
     routes::unregister_system_memory},
    {"GET", "/cudasharedmemory/status", CallGroup::shared_memory, routes::cuda_memory_status},
    {"GET", "/cudasharedmemory/region/{name}/status", CallGroup::shared_memory,
     routes::cuda_memory_status},
    {"POST", "/cudasharedmemory/region/{name}/register", CallGroup::shared_memory,
     routes::register_cuda_memory},
    {"POST", "/cudasharedmemory/unregister", CallGroup::shared_memory,
     routes::unregister_cuda_memory},
    {"POST", "/cudasharedmemory/region/{name}/unregister", CallGroup::shared_memory,
     routes::unregister_cuda_memory},
    {"GET", "/logging", CallGroup::logging, routes::log_settings},
    {"POST", "/logging", CallGroup::logging, routes::log_settings},
    {"GET", "/trace/setting", CallGroup::trace, routes::trace_settings},
    {"POST", "/trace/setting", CallGroup::trace, routes::trace_settings},
    {"GET", "/models/{model}/trace/setting", CallGroup::trace, routes::trace_settings},
    {"POST", "/models/{model}/trace/setting", CallGroup::trace, routes::trace_settings},
    {"POST", "/models/{model}/generate", CallGroup::inference, nullptr, handle_generate},
    {"POST", "/models/{model}/generate_stream", CallGroup::inference, nullptr,
     handle_generate_stream},
});

std::string percent_decoded(std::string_view segment) {
  std::string decoded;
  for (size_t i = 0; i < segment.size(); ++i) {
    auto byte = static_cast<uint8_t>(segment[i]);
    if (byte == '%') {
      const std::string_view digits = segment.substr(i + 1, 2);
      if (digits.size() != 2 ||
          std::from_chars(digits.begin(), digits.end(), byte, 16).ptr != digits.end()) {
        reject("{} has a % without two hexadecimal digits", quote(segment));
      }
      i += 2;
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

/// Takes "/segment" off the front of a path, and gives the segment.
std::string_view take_segment(std::string_view& path) {
  if (path.empty()) return {};
  const std::string_view segment = path.substr(1, path.find('/', 1) - 1);
  path.remove_prefix(1 + segment.size());
  return segment;
}

std::optional<Subject> match(std::string_view pattern, std::string_view path) {
  std::string_view name, version;
  while (!pattern.empty()) {
    const std::string_view expected = take_segment(pattern), given = take_segment(path);
    if (given.empty() || (!expected.starts_with('{') && given != expected)) return std::nullopt;
    if (expected == "{name}" || expected == "{model}") name = given;
    if (expected == "{model}" && path.starts_with("/versions/")) {
      take_segment(path);
      version = take_segment(path);
    }
  }
  if (!path.empty() && path != "/") return std::nullopt;
  return Subject{percent_decoded(name), std::string(version)};
}

void run_route(Server& server, const Route& route, const Subject& subject, HttpExchange& exchange) {
  if (route.infer != nullptr) return route.infer(server, subject, exchange);

  auto call = [&server, &route, &exchange, subject] {
    HttpResponse response;
    try {
      const JsonBody body(route.method == "POST" ? std::move(exchange.request().body) : "");
      response = route.handler(server, subject, body.root());
    } catch (...) {
      response = error_response(current_failure());
    }
    exchange.reply([response = std::move(response)] { return response; });
  };
  if (route.handler == routes::load_model || route.handler == routes::unload_model) {
    return server.run_in_background(std::move(call));
  }
  call();
}

void admit(Server& server, const Route& route, const Subject& subject, HttpExchange& exchange) {
  HttpRequest& request = exchange.request();
  const Endpoint& endpoint = server.options.http;
  authorize(endpoint, route.group, [&](std::string_view name) { return request.header(name); });
  decompress_body(request, endpoint.max_input_bytes);
  const bool needs_model = route.infer != nullptr || route.handler == routes::model_metadata ||
                           route.handler == routes::model_config;
  if (!needs_model || !server.loads_on_demand()) return run_route(server, route, subject, exchange);

  request.share.resize(request.body.size());
  server.when_loaded(subject.name, [&server, &route, &exchange, subject](const auto& failure) {
    try {
      if (failure) throw Refusal(*failure);
      run_route(server, route, subject, exchange);
    } catch (...) {
      exchange.reply([response = error_response(current_failure())] { return response; });
    }
  });
}

}  // namespace

void handle_http(Server& server, HttpExchange& exchange) {
  constexpr std::string_view kRoot = "/v2";
  const HttpRequest& request = exchange.request();
  const std::string_view method =
      request.method == "HEAD" ? "GET" : std::string_view(request.method);
  const std::string_view path =
      std::string_view(request.target).substr(0, request.target.find('?'));
  if (server.log.verbose()) server.log.info(text("HTTP {} {}", request.method, quote(path)));

  const Route* other_method = nullptr;
  if (std::string_view rest = path;
      path.starts_with(kRoot) && take_segment(rest) == kRoot.substr(1)) {
    for (const Route& route : kRoutes) {
      const std::optional<Subject> subject = match(route.pattern, rest);
      if (subject && route.method == method) return admit(server, route, *subject, exchange);
      if (subject) other_method = &route;
    }
  }
  if (other_method == nullptr) refuse(Status::not_found, "there is no route {}", quote(path));
  exchange.reply([allowed = other_method->method] {
    HttpResponse response = error_response(405, text("this route takes {}", allowed));
    response.more_headers = text("Allow: {}\r\n", allowed);
    return response;
  });
}

}  // namespace headrace::server
