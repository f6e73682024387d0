#include "rpc/arrivals.h"

#include <algorithm>

#include "base/os/tcp_connections.h"

namespace headrace::server {
namespace {

constexpr auto kReviewInterval = std::chrono::milliseconds(40);
constexpr auto kPatienceWithStreams = std::chrono::seconds(1);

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
  connection_->refused_since = kNever;
}

void Arrivals::Call::note_write(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  connection_->explained += overhead_of(bytes);
}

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
  Refusals refusals;
  std::unique_lock lock(mutex_);
  bool lacks_socket = false;
  for (auto& [peer, connection] : connections_) lacks_socket |= !review(peer, connection, refusals);
  if (lacks_socket || (Clock::now() >= next_prune_ && !connections_.empty())) {
    find_sockets(port, lock);
    next_prune_ = Clock::now() + kPruneInterval;
  }
  lock.unlock();
  for (const auto& [call, failure] : refusals) {
    if (const RpcPtr rpc = call.lock()) rpc->finish(failure);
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

bool Arrivals::review(const std::string& peer, Connection& connection, Refusals& refusals) const {
  const auto count = [&](size_t bytes) {
    connection.share.resize(bytes);
    connection.counted = bytes;
    connection.refused_since = kNever;
  };
  const auto is_slow = [began = Clock::now() - kReviewInterval / 2](const Call* call) {
    return call->reading_since_ < began;
  };
  if (std::ranges::none_of(connection.calls, is_slow)) {
    count(0);
    return true;
  }
  const std::optional<uint64_t> received = os::bytes_received(connection.socket, peer);
  if (!received) return false;
  if (std::exchange(connection.has_dropped_bytes, false) || connection.explained > *received)
    connection.explained = *received;
  try {
    const size_t arriving = *received - connection.explained;
    if (arriving > budget_.limit() + largest_message_) {
      refuse(
          Status::unavailable,
          "the server is busy: this connection is sending {} bytes, and --max-pending-bytes is {}",
          arriving, budget_.limit());
    }
    count(arriving);
  } catch (const Refusal&) {
    connection.refused_since = std::min(connection.refused_since, Clock::now());
    // A stream that has had messages may be owed answers. It gets time to finish this one, which is
    // then refused alone.
    const bool spares_streams = Clock::now() - connection.refused_since < kPatienceWithStreams;
    for (const Call* call : connection.calls) {
      if (!is_slow(call) || (spares_streams && call->has_message_)) continue;
      refusals.emplace_back(call->rpc_, current_failure());
      connection.has_dropped_bytes = true;
    }
    if (connection.has_dropped_bytes) count(0);
  }
  return true;
}

}  // namespace headrace::server
