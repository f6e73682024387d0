#pragma once

#include <cstddef>

#include "http/message.h"

namespace headrace::server {

/// Undoes the request's Content-Encoding, refusing a body that would grow past `most_bytes`.
void decompress_body(HttpRequest& request, size_t most_bytes);

/// Applies gzip or deflate, if the request's Accept-Encoding prefers one.
void compress_body(const HttpRequest& request, HttpResponse& response);

/// What `compress_body` will use; empty for none.
std::string encoding_of_answer(const HttpRequest& request);

}  // namespace headrace::server
