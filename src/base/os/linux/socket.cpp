#include "base/os/socket.h"

#include <poll.h>
#include <sys/socket.h>
#include <algorithm>
#include <array>
#include <climits>

namespace headrace::os {

size_t send_without_waiting(SocketHandle socket, std::span<const std::string_view> pieces) {
  std::array<iovec, IOV_MAX> vectors;
  msghdr message{};
  message.msg_iov = vectors.data();
  message.msg_iovlen = std::min(pieces.size(), vectors.size());
  for (size_t i = 0; i < message.msg_iovlen; ++i)
    vectors[i] = {const_cast<char*>(pieces[i].data()), pieces[i].size()};
  const ssize_t sent = sendmsg(static_cast<int>(socket), &message, MSG_DONTWAIT | MSG_NOSIGNAL);
  return std::max<ssize_t>(sent, 0);
}

bool peer_has_closed(SocketHandle socket) {
  pollfd watched{static_cast<int>(socket), POLLRDHUP, 0};
  return poll(&watched, 1, 0) > 0;
}

void set_port_reuse(SocketHandle socket, bool reuse) {
  const int at_once = 1, value = reuse ? 1 : 0;
  setsockopt(static_cast<int>(socket), SOL_SOCKET, SO_REUSEADDR, &at_once, sizeof at_once);
  setsockopt(static_cast<int>(socket), SOL_SOCKET, SO_REUSEPORT, &value, sizeof value);
}

}  // namespace headrace::os
