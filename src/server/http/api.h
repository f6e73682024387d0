#pragma once

#include <string>

#include "http/message.h"
#include "protocol/server.h"

namespace headrace::server {

/// What a route's path names.
struct Subject {
  std::string name, version;
};

/// Routes a request of the KServe v2 protocol.
void handle_http(Server& server, HttpExchange& exchange);

void handle_http_inference(Server& server, const Subject& model, HttpExchange& exchange);
void handle_generate(Server& server, const Subject& model, HttpExchange& exchange);
void handle_generate_stream(Server& server, const Subject& model, HttpExchange& exchange);

}  // namespace headrace::server
