#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "protocol/server.h"
#include "rpc/listener.h"

namespace headrace::server {

/// A call that lasts until the client or the server ends it.
class OpenStream {
 public:
  virtual ~OpenStream() = default;

  /// Called several times a second.
  virtual void tick() {}
  /// Ends it once the answers that it owes are written.
  virtual void close() = 0;
};

/// inference.GRPCInferenceService and grpc.health.v1.Health.
class RpcApi {
 public:
  explicit RpcApi(Server& server) : server_(server) {}

  void handle(const RpcPtr& rpc);
  void tick();
  void close_streams();

 private:
  std::vector<std::shared_ptr<OpenStream>> open_streams();

  Server& server_;
  std::mutex mutex_;
  bool closed_ = false;
  std::vector<std::weak_ptr<OpenStream>> streams_;
};

void handle_rpc_inference(Server& server, const RpcPtr& rpc);
std::shared_ptr<OpenStream> open_inference_stream(Server& server, const RpcPtr& rpc);

/// Runs `call` once the model is loaded, if it is one that loads on demand. Meanwhile its message
/// of `bytes` counts in the budget. A failure is either thrown or given to `fail`.
void with_model(Server& server, const std::string& model, size_t bytes, std::function<void()> call,
                std::function<void(const Failure&)> fail);

template <class Message>
Message parse_message(const std::optional<std::string>& bytes) {
  Message message;
  if (!bytes) reject("the call has no message");
  if (!message.ParseFromString(*bytes))
    reject("the message is not a valid {}", message.GetTypeName());
  return message;
}

}  // namespace headrace::server
