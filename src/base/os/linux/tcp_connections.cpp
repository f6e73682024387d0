#include "base/os/tcp_connections.h"

#include <linux/tcp.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <filesystem>
#include <string_view>

namespace headrace::os {
namespace {

/// Empty unless the descriptor is a connected socket of the internet's.
std::string name_of_end(int descriptor, decltype(&getpeername) get_name) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* const address = reinterpret_cast<sockaddr*>(&storage);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (get_name(descriptor, address, &size) != 0 || storage.ss_family == AF_UNIX ||
      getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return "";
  }
  constexpr std::string_view kMappedIpv4 = "::ffff:";
  const std::string name = std::string(host.data()) + ':' + port.data();
  return name.starts_with(kMappedIpv4) ? name.substr(kMappedIpv4.size()) : name;
}

}  // namespace

std::map<std::string, SocketHandle> accepted_connections(uint16_t port) {
  const std::string suffix = ':' + std::to_string(port);
  std::map<std::string, SocketHandle> connections;
  std::error_code error;
  for (std::filesystem::directory_iterator it("/proc/self/fd", error); it != end(it);
       it.increment(error)) {
    const int descriptor = std::stoi(it->path().filename());
    if (!name_of_end(descriptor, getsockname).ends_with(suffix)) continue;
    if (const std::string peer = name_of_end(descriptor, getpeername); !peer.empty())
      connections[peer] = descriptor;
  }
  return connections;
}

std::optional<uint64_t> bytes_received(SocketHandle socket, const std::string& peer) {
  const auto descriptor = static_cast<int>(socket);
  tcp_info info{};
  socklen_t size = sizeof info;
  if (getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &size) != 0 ||
      name_of_end(descriptor, getpeername) != peer) {
    return std::nullopt;
  }
  return info.tcpi_bytes_received;
}

}  // namespace headrace::os
