#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace headrace::os {

/// A socket's native handle, for the few calls that Asio lacks or keeps to one thread.
using SocketHandle = intptr_t;

/// Sends as much of `pieces` as the socket takes at once. Returns the bytes sent: 0 on an error.
size_t send_without_waiting(SocketHandle socket, std::span<const std::string_view> pieces);

/// Whether the other end has stopped sending, or the connection has failed.
bool peer_has_closed(SocketHandle socket);

/// Whether other processes may listen on the same port, and share its connections. Either way, a
/// server that restarts gets its port at once. Throws if the system cannot share one.
void set_port_reuse(SocketHandle socket, bool reuse);

}  // namespace headrace::os
