#include "rpc/arrivals.h"

#include <algorithm>

#include "base/os/tcp_connections.h"

namespace headrace::server {
namespace {

constexpr auto kReviewInterval = std::chrono::milliseconds(40);

/// More than HTTP/2 and TLS add to a message, or than a client sends to acknowledge one.
size_t overhead_of(size_t bytes) { return 128 + bytes / 128; }

std::string plain_address(std::string peer) {
  peer.erase(0, peer.find(':') + 1);
  for (const std::string_view bracket : {"[", "]", "%5B", "%5D"}) {
    if (const size_t at = peer.find(bracket); at != std::string::npos)
      peer.erase(at, bracket.size());
  }
  return peer;
}

}  // namespace

Arrivals::Call::Call(Arrivals& arrivals, std::string peer, std::weak_ptr<Rpc> rpc)
    : mutex_(arrivals.mutex_), rpc_(std::move(rpc)) {
  constexpr size_t kMostHeaderBytes = 8 << 10;
  peer = plain_address(std::move(peer));
  const std::scoped_lock lock(mutex_);
  const auto [entry, is_new] = arrivals.connections_.try_emplace(peer);
  connection_ = &entry->second;
  if (is_new) connection_->share = ByteBudget::Share(arrivals.budget_);
  connection_->calls.insert(this);
  connection_->explained += kMostHeaderBytes;
}

Arrivals::Call::~Call() {
  const std::scoped_lock lock(mutex_);
  connection_->calls.erase(this);
  connection_->has_dropped_bytes |= !has_message_;
}

void Arrivals::Call::begin_read() {
  const std::scoped_lock lock(mutex_);
  reading_since_ = Clock::now();
}

void Arrivals::Call::end_read(std::optional<size_t> bytes) {
  const std::scoped_lock lock(mutex_);
  reading_since_ = kNever;
  has_message_ |= bytes.has_value();
  connection_->has_dropped_bytes |= !bytes;
  if (!bytes) return;
  // From here on the request counts itself.
  const size_t explained = *bytes + overhead_of(*bytes);
  connection_->explained += explained;
  connection_->counted -= std::min(connection_->counted, explained);
  connection_->share.resize(connection_->counted);
}

void Arrivals::Call::note_write(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  connection_->explained += overhead_of(bytes);
}

bool Arrivals::Call::is_slow() const { return reading_since_ < Clock::now() - kReviewInterval / 2; }

void Arrivals::start(uint16_t port) {
  watcher_ = std::jthread([this, port](const std::stop_token& stop) { watch(port, stop); });
}

void Arrivals::watch(uint16_t port, const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::this_thread::sleep_for(kReviewInterval);
    try {
      review_all(port);
    } catch (const std::bad_alloc&) {
      continue;  // The next review may have memory.
    }
  }
}

void Arrivals::review_all(uint16_t port) {
  constexpr auto kPruneInterval = std::chrono::seconds(10);
  std::unique_lock lock(mutex_);
  bool lacks_socket = false;
  for (auto& [peer, connection] : connections_) lacks_socket |= !review(peer, connection);
  const std::vector<std::weak_ptr<Rpc>> cut = cut_excess();
  if (lacks_socket || (Clock::now() >= next_prune_ && !connections_.empty())) {
    find_sockets(port, lock);
    next_prune_ = Clock::now() + kPruneInterval;
  }
  lock.unlock();
  for (const std::weak_ptr<Rpc>& call : cut) {
    if (const RpcPtr rpc = call.lock()) {
      rpc->finish(Failure{
          Status::unavailable,
          text("the server is busy: more is arriving than fits in --max-pending-bytes, which is {}",
               budget_.limit())});
    }
  }
}

void Arrivals::find_sockets(uint16_t port, std::unique_lock<std::mutex>& lock) {
  // A connection that is added during the search may be missed by it, and must not be forgotten.
  std::vector<std::string> peers;
  for (const auto& [peer, connection] : connections_) peers.push_back(peer);
  lock.unlock();
  const std::map<std::string, os::SocketHandle> sockets = os::accepted_connections(port);
  lock.lock();
  for (const std::string& peer : peers) {
    Connection& connection = connections_.at(peer);
    if (const auto found = sockets.find(peer); found != sockets.end()) {
      connection.socket = found->second;
    } else if (connection.calls.empty()) {
      connections_.erase(peer);
    }
  }
}

bool Arrivals::review(const std::string& peer, Connection& connection) const {
  connection.arriving = 0;
  bool has_socket = true;
  if (std::ranges::any_of(connection.calls, &Call::is_slow)) {
    const std::optional<uint64_t> received = os::bytes_received(connection.socket, peer);
    has_socket = received.has_value();
    if (received) {
      if (std::exchange(connection.has_dropped_bytes, false) || connection.explained > *received)
        connection.explained = *received;
      connection.arriving = *received - connection.explained;
    }
  }
  const size_t wanted = std::min(connection.arriving, budget_.limit());
  if (connection.share.try_resize(wanted)) connection.counted = wanted;
  return has_socket;
}

/// A small call may be waiting behind a large one on its connection, and nothing tells them apart.
/// So calls fail here only when memory demands it; otherwise a message is refused once it is whole.
std::vector<std::weak_ptr<Rpc>> Arrivals::cut_excess() {
  constexpr size_t kLeastAllowed = 64 << 20;
  std::multimap<size_t, Connection*, std::greater<>> most_first;
  size_t excess = 0;
  for (auto& [peer, connection] : connections_) {
    if (connection.arriving <= connection.counted) continue;
    excess += most_first.emplace(connection.arriving - connection.counted, &connection)->first;
  }
  std::vector<std::weak_ptr<Rpc>> cut;
  for (const auto& [bytes, connection] : most_first) {
    if (excess <= std::max(largest_message_, kLeastAllowed)) break;
    excess -= bytes;
    connection->has_dropped_bytes = true;
    // A stream that has had messages may be owed answers, so another call is blamed if there is
    // one.
    const bool spares_streams = std::ranges::any_of(connection->calls, [](const Call* call) {
      return call->reading_since_ != kNever && !call->has_message_;
    });
    for (const Call* call : connection->calls) {
      if (call->is_slow() && !(spares_streams && call->has_message_)) cut.push_back(call->rpc_);
    }
  }
  return cut;
}

}  // namespace headrace::server
