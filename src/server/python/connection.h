#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "base/os/child_process.h"
#include "base/os/local_socket.h"
#include "python/message.h"
#include "support/task_pool.h"

namespace headrace::server::python {

/// A Python process, and the messages to and from it.
///
/// The thread that makes a call reads the process's messages itself until the reply, so that a call
/// costs two changes of thread and no more. Between calls a watcher reads them.
class Connection {
 public:
  class Listener {
   public:
    /// For each message but a reply, one at a time. If it throws, the process is killed.
    virtual void received(const Incoming& message) = 0;
    /// About twenty times a second, also during a call.
    virtual void tick() = 0;
    /// Once, after the last message.
    virtual void ended(const Failure& why) = 0;

   protected:
    ~Listener() = default;
  };

  enum class Outcome : uint8_t {
    replied,
    unsent,      ///< The process had ended before.
    unanswered,  ///< It ended meanwhile.
  };

  /// Throws if the process cannot be started. The listener hears nothing before the first call.
  Connection(const os::Command& command, Listener& listener);
  ~Connection();

  /// Sends as many calls as `take_reply` is to be given replies. For one thread at a time.
  Outcome call(const Payload& messages, const std::function<void(const Incoming&)>& take_reply,
               size_t calls = 1);
  /// Sends a message that has no reply. It never waits.
  void notify(Payload message);

  void kill(Failure why);
  size_t resident_bytes() const { return process_.resident_bytes(); }
  bool has_ended() const { return has_ended_; }
  /// Waits for the process to end.
  Failure ending();

 private:
  using Wait = os::LocalSocket::Wait;

  /// A stream to or from the process.
  struct Channel {
    Channel() { std::tie(ours, theirs) = os::LocalSocket::make_pair(); }
    os::LocalSocket ours, theirs;
  };

  void watch();
  /// Reads once, and hands on each message that is then whole.
  void read(Wait wait);
  void dispatch(const Incoming& message);
  void hang_up() const;

  Listener& listener_;
  Channel calls_, messages_, notices_;
  const os::SocketWatch watch_{messages_.ours};
  const os::ChildProcess process_;

  std::mutex reading_;  ///< Guards the next five.
  Tensor buffer_;
  size_t filled_ = 0;
  const std::function<void(const Incoming&)>* take_reply_ = nullptr;
  size_t replies_due_ = 0;
  bool is_exhausted_ = false;

  std::mutex mutex_;
  std::condition_variable on_end_;
  std::optional<Failure> why_;
  std::atomic<bool> has_ended_ = false;

  TaskPool notifier_{1};
  std::jthread watcher_;
};

}  // namespace headrace::server::python
