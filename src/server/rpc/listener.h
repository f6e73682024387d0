#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "options.h"
#include "support/byte_budget.h"
#include "support/bytes.h"
#include "support/failure.h"

namespace headrace::server {

/// One gRPC call, as a stream of bytes each way. Any thread may use it, and no method waits.
class Rpc {
 public:
  /// Is given the next message, or nothing at the stream's end. If it throws, the call fails.
  using Reader = std::function<void(std::optional<std::string>)>;

  virtual ~Rpc() = default;

  /// Such as "/grpc.health.v1.Health/Check".
  virtual const std::string& method() const = 0;
  virtual std::optional<std::string_view> metadata(std::string_view key) const = 0;
  virtual bool is_cancelled() const = 0;
  virtual bool compresses() const = 0;

  /// Runs tasks, which must not throw, in the order given: a quick one here if none is waiting,
  /// and the others on the listener's thread.
  virtual void run_in_order(std::function<void()> task, bool is_quick) = 0;

  /// One read at a time.
  virtual void read(Reader reader) = 0;
  /// Messages leave in order. `sent`, if any, is called when this one has left or never will.
  virtual void write(Payload message, std::function<void()> sent) = 0;
  /// Writes the last message, and ends the call well.
  virtual void finish_with(Payload message) = 0;
  /// Ends the call after the messages written so far. Only the first ending counts.
  virtual void finish(std::optional<Failure> failure) = 0;
};

using RpcPtr = std::shared_ptr<Rpc>;

/// A gRPC server that knows nothing of services.
class RpcListener {
 public:
  /// Sees to it that the call is finished, or else throws.
  using Handler = std::function<void(const RpcPtr&)>;

  RpcListener(const Endpoint& endpoint, const GrpcOptions& options, ByteBudget& budget,
              Handler handler);
  ~RpcListener();

  uint16_t port() const;
  /// Takes no more calls, and waits until those taken are finished.
  void stop();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace headrace::server
