#include "base/os/local_socket.h"

#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <system_error>
#include <vector>

namespace headrace::os {

std::pair<LocalSocket, LocalSocket> LocalSocket::make_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot make a socket");
  // A large message then takes fewer turns between the processes. The system may grant less.
  constexpr int kBufferBytes = 4 << 20;
  for (const int end : ends)
    setsockopt(end, SOL_SOCKET, SO_SNDBUF, &kBufferBytes, sizeof kBufferBytes);
  return {LocalSocket(ends[0]), LocalSocket(ends[1])};
}

LocalSocket::~LocalSocket() {
  if (handle_ >= 0) close(static_cast<int>(handle_));
}

bool LocalSocket::send(std::span<const std::string_view> pieces) const {
  std::vector<iovec> vectors;
  vectors.reserve(pieces.size());
  for (const std::string_view piece : pieces) {
    if (!piece.empty()) vectors.push_back({const_cast<char*>(piece.data()), piece.size()});
  }
  for (std::span<iovec> left = vectors; !left.empty();) {
    msghdr message{};
    message.msg_iov = left.data();
    message.msg_iovlen = std::min<size_t>(left.size(), IOV_MAX);
    const ssize_t result = sendmsg(static_cast<int>(handle_), &message, MSG_NOSIGNAL);
    if (result < 0 && errno != EINTR) return false;
    for (size_t sent = std::max<ssize_t>(result, 0); sent > 0;) {
      iovec& first = left.front();
      const size_t taken = std::min(sent, first.iov_len);
      first = {static_cast<char*>(first.iov_base) + taken, first.iov_len - taken};
      sent -= taken;
      if (first.iov_len == 0) left = left.subspan(1);
    }
  }
  return true;
}

std::optional<size_t> LocalSocket::receive(std::span<char> target, Wait wait) const {
  const int flags = wait == Wait::yes ? 0 : MSG_DONTWAIT;
  for (;;) {
    const ssize_t count = recv(static_cast<int>(handle_), target.data(), target.size(), flags);
    if (count > 0) return count;
    if (count < 0 && errno == EAGAIN) return 0;
    if (count == 0 || errno != EINTR) return std::nullopt;
  }
}

void LocalSocket::shut_down() const { shutdown(static_cast<int>(handle_), SHUT_RDWR); }

SocketWatch::SocketWatch(const LocalSocket& socket)
    : socket_(socket.handle()), poller_(epoll_create1(EPOLL_CLOEXEC)) {
  epoll_event event{.events = EPOLLIN, .data = {}};
  if (poller_ >= 0 && epoll_ctl(poller_, EPOLL_CTL_ADD, static_cast<int>(socket_), &event) == 0)
    return;
  const int error = errno;
  if (poller_ >= 0) close(poller_);
  throw std::system_error(error, std::generic_category(), "cannot watch a socket");
}

SocketWatch::~SocketWatch() { close(poller_); }

void SocketWatch::wait(std::chrono::milliseconds longest) const {
  epoll_event event{};
  epoll_wait(poller_, &event, 1, static_cast<int>(longest.count()));
}

void SocketWatch::set_muted(bool muted) const {
  epoll_event event{.events = muted ? 0U : uint32_t{EPOLLIN}, .data = {}};
  epoll_ctl(poller_, EPOLL_CTL_MOD, static_cast<int>(socket_), &event);
}

}  // namespace headrace::os
