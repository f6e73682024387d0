// Takes the place of this folder where there is no gRPC.
#include "rpc/api.h"
#include "rpc/library.h"
#include "serve.h"

namespace headrace::server {

bool has_grpc() { return false; }

void send_grpc_messages_to(Log* /*log*/) {}

class RpcListener::Impl {};

RpcListener::RpcListener(const Endpoint& /*endpoint*/, const GrpcOptions& /*options*/,
                         ByteBudget& /*budget*/, Handler /*handler*/) {
  reject("this build has no gRPC");
}
RpcListener::~RpcListener() = default;
uint16_t RpcListener::port() const { return 0; }
void RpcListener::stop() {}

void RpcApi::handle(const RpcPtr& /*rpc*/) {}
void RpcApi::tick() {}
void RpcApi::close_streams() {}

}  // namespace headrace::server
