#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "support/byte_budget.h"
#include "support/bytes.h"
#include "support/failure.h"

namespace headrace::server {

struct HttpRequest {
  std::string method, target;
  std::vector<std::pair<std::string, std::string>> headers;  ///< Names are in lower case.
  std::string body;
  ByteBudget::Share share;  ///< For the body.

  std::optional<std::string_view> header(std::string_view name) const;
};

struct HttpResponse {
  int status = 200;
  Payload body = {};
  std::string_view content_type = "application/json";
  std::string more_headers = {};  ///< Whole lines.
};

HttpResponse json_response(std::string json);
HttpResponse error_response(int status, std::string_view message);
HttpResponse error_response(const Failure& failure);

/// A request, which stays valid until it is replied to.
class HttpExchange {
 public:
  virtual HttpRequest& request() = 0;

  /// Call it once, from any thread. `make` runs on the connection's own, and may throw.
  virtual void reply(std::function<HttpResponse()> make) = 0;

  /// Sends a part of the answer, likewise. The first part gives the status and the headers, and
  /// that of `reply` is the last.
  virtual void reply_in_part(std::function<HttpResponse()> make) = 0;

  /// In place of `reply`: makes and sends the answer on this thread, with no wait for another to
  /// wake. It never blocks.
  virtual void reply_here(const std::function<HttpResponse()>& make) = 0;

  /// For any thread, until the reply. One that has only stopped sending has not gone.
  virtual bool client_has_gone() = 0;

 protected:
  ~HttpExchange() = default;
};

}  // namespace headrace::server
