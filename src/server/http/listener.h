#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "http/message.h"
#include "options.h"

namespace headrace::server {

/// An HTTP/1.1 server that knows nothing of routes. Each connection stays on one thread.
class HttpListener {
 public:
  /// Sees to it that the exchange is replied to, or else throws.
  using Handler = std::function<void(HttpExchange&)>;

  /// Binds at once, so that a port in use shows before any model is loaded.
  HttpListener(const Endpoint& endpoint, ByteBudget& budget, Handler handler);
  ~HttpListener();

  uint16_t port() const;
  void start();
  /// From now on each answer ends its connection, so that clients connect anew, elsewhere.
  void stop_keeping_alive();
  /// Takes no more requests, and waits until those taken are answered.
  void stop();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace headrace::server
