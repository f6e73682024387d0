#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "base/os/socket.h"

namespace headrace::os {

/// One end of a stream of bytes between two processes of this machine.
class LocalSocket {
 public:
  /// Throws a `std::system_error` if the system has none to give.
  static std::pair<LocalSocket, LocalSocket> make_pair();

  LocalSocket() = default;
  LocalSocket(LocalSocket&& other) noexcept : handle_(std::exchange(other.handle_, -1)) {}
  LocalSocket& operator=(LocalSocket&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~LocalSocket();

  SocketHandle handle() const { return handle_; }

  /// Waits until all is sent. False if the stream has ended.
  bool send(std::span<const std::string_view> pieces) const;

  enum class Wait : bool { no, yes };
  /// The number of bytes read, which is 0 only without waiting. Unset at the stream's end.
  std::optional<size_t> receive(std::span<char> target, Wait wait) const;

  /// Ends the stream, and so any wait on it. What has arrived can still be read.
  void shut_down() const;

 private:
  explicit LocalSocket(SocketHandle handle) : handle_(handle) {}

  SocketHandle handle_ = -1;
};

/// Lets one thread wait for bytes on a socket, except while another wants to read them itself.
class SocketWatch {
 public:
  explicit SocketWatch(const LocalSocket& socket);
  SocketWatch(const SocketWatch&) = delete;
  SocketWatch& operator=(const SocketWatch&) = delete;
  ~SocketWatch();

  void wait(std::chrono::milliseconds longest) const;
  /// While it is muted, arriving bytes do not end a wait.
  void set_muted(bool muted) const;

 private:
  const SocketHandle socket_;
  const int poller_;
};

}  // namespace headrace::os
