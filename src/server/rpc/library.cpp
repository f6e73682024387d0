#include "rpc/library.h"

#include <grpc/support/log.h>

#include <atomic>

#include "serve.h"
#include "support/text.h"

namespace headrace::server {

bool has_grpc() { return true; }

void send_grpc_messages_to(Log* log) {
  static std::atomic<Log*> current;  // gRPC's callback has no argument for it.
  current = log;
  gpr_set_log_function([](gpr_log_func_args* record) {
    if (Log* target = current) target->warning(text("gRPC: {}", record->message));
  });
}

}  // namespace headrace::server
