#include "http/compression.h"

#include <sstream>

#include "support/deflate.h"

namespace headrace::server {
namespace {

/// The better liked of gzip and deflate, unless the client likes identity more or neither at all.
std::string choose_encoding(std::string_view accepted) {
  std::string list = lower_case(accepted), best;
  std::erase(list, ' ');
  std::istringstream items(list);
  double best_weight = 0;
  for (std::string item; std::getline(items, item, ',');) {
    const size_t end = item.find(";q=");
    const std::string name = item.substr(0, end);
    const double weight =
        end == std::string::npos ? 1 : parse_number<double>(item.substr(end + 3)).value_or(0);
    if (weight > best_weight && (name == "gzip" || name == "deflate" || name == "identity")) {
      best = name;
      best_weight = weight;
    }
  }
  return best == "identity" ? "" : best;
}

}  // namespace

void decompress_body(HttpRequest& request, size_t most_bytes) {
  const std::string encoding = lower_case(request.header("content-encoding").value_or("identity"));
  if (encoding == "identity") return;
  if (encoding != "gzip" && encoding != "deflate") {
    reject("the Content-Encoding {} is not gzip or deflate", quote(encoding));
  }
  request.body = inflated(request.body, most_bytes, "--http-max-input-size");
  request.share.resize(request.body.size());
}

std::string encoding_of_answer(const HttpRequest& request) {
  const std::optional<std::string_view> accepted = request.header("accept-encoding");
  return accepted ? choose_encoding(*accepted) : "";
}

void compress_body(const HttpRequest& request, HttpResponse& response) {
  const std::string encoding = encoding_of_answer(request);
  if (encoding.empty()) return;
  const Wrapping wrapping = encoding == "gzip" ? Wrapping::gzip : Wrapping::zlib;
  response.body = {Bytes::holding(deflated(response.body, wrapping))};
  response.more_headers += text("Content-Encoding: {}\r\n", encoding);
}

}  // namespace headrace::server
