#pragma once

#include "support/log.h"

namespace headrace::server {

/// With null, they are dropped.
void send_grpc_messages_to(Log* log);

}  // namespace headrace::server
