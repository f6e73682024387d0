#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/os/socket.h"

namespace headrace::os {

// For watching sockets that a library owns. A peer is written as "ADDRESS:PORT", with no brackets.

/// This process's connections that were accepted on `port`, by their peers.
std::map<std::string, SocketHandle> accepted_connections(uint16_t port);

/// All the bytes that have come so far. Unset if the handle is no longer that connection's.
std::optional<uint64_t> bytes_received(SocketHandle socket, const std::string& peer);

}  // namespace headrace::os
