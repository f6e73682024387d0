#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "base/os/socket.h"
#include "rpc/listener.h"
#include "support/byte_budget.h"
#include "support/clock.h"

namespace headrace::server {

/// Counts the gRPC messages that are still arriving in the byte budget, and fails their calls once
/// they pass it by more than the largest message.
///
/// gRPC says nothing of a message until it is whole, and its own quota ends calls at random, even
/// those that were accepted. So what is arriving on a connection is taken to be what its socket has
/// received, less what is explained by messages that gRPC has handed over. In doubt it is less.
class Arrivals {
  struct Connection;

 public:
  /// One call's reads and writes.
  class Call {
   public:
    /// `peer` is as gRPC gives it, such as "ipv4:10.0.0.1:5000".
    Call(Arrivals& arrivals, std::string peer, std::weak_ptr<Rpc> rpc);
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call();

    void begin_read();
    /// Unset if no message came.
    void end_read(std::optional<size_t> bytes);
    void note_write(size_t bytes);

   private:
    friend class Arrivals;

    bool is_slow() const;

    std::mutex& mutex_;
    Connection* connection_;
    const std::weak_ptr<Rpc> rpc_;
    Time reading_since_ = kNever;
    bool has_message_ = false;
  };

  Arrivals(ByteBudget& budget, size_t largest_message)
      : budget_(budget), largest_message_(largest_message) {}

  void start(uint16_t port);

 private:
  struct Connection {
    std::set<Call*> calls;
    os::SocketHandle socket = -1;
    uint64_t explained = 0;
    bool has_dropped_bytes = false;  ///< gRPC has, of a number that is not known.
    ByteBudget::Share share;
    size_t arriving = 0, counted = 0;  ///< The second is what the share holds of the first.
  };

  void watch(uint16_t port, const std::stop_token& stop);
  void review_all(uint16_t port);
  // These need the lock.
  void find_sockets(uint16_t port, std::unique_lock<std::mutex>& lock);
  /// False if its socket is not known.
  bool review(const std::string& peer, Connection& connection) const;
  /// Gives the calls that must fail, since too much is arriving that the budget has no room for.
  std::vector<std::weak_ptr<Rpc>> cut_excess();

  ByteBudget& budget_;
  const size_t largest_message_;
  std::mutex mutex_;
  std::map<std::string, Connection> connections_;
  Time next_prune_ = {};
  std::jthread watcher_;
};

}  // namespace headrace::server
