#include "base/os/socket.h"

#include <winsock2.h>

#include <algorithm>
#include <stdexcept>
#include <vector>

namespace headrace::os {

size_t send_without_waiting(SocketHandle socket, std::span<const std::string_view> pieces) {
  // Windows would take a copy of any amount.
  size_t room = size_t{1} << 20;
  std::vector<WSABUF> buffers;
  for (const std::string_view piece : pieces) {
    if (room == 0) break;
    const size_t bytes = std::min(piece.size(), room);
    buffers.push_back({static_cast<ULONG>(bytes), const_cast<char*>(piece.data())});
    room -= bytes;
  }
  // The mode stays, and makes no difference to Asio's overlapped calls.
  u_long never_waits = 1;
  DWORD sent = 0;
  if (ioctlsocket(socket, FIONBIO, &never_waits) != 0 ||
      WSASend(socket, buffers.data(), buffers.size(), &sent, 0, nullptr, nullptr) != 0)
    return 0;
  return sent;
}

bool peer_has_closed(SocketHandle socket) {
  WSAPOLLFD watched{static_cast<SOCKET>(socket), POLLRDNORM, 0};
  return WSAPoll(&watched, 1, 0) > 0 && (watched.revents & (POLLHUP | POLLERR)) != 0;
}

// A restart needs no SO_REUSEADDR here, where that would let another process take the port.
void set_port_reuse(SocketHandle /*socket*/, bool reuse) {
  if (reuse) throw std::runtime_error("Windows cannot share a port among servers");
}

}  // namespace headrace::os
