// The two moments at which a process changes under its threads: fork and exit. This state must
// exist once in a process, so it is here and not in base/os, of which each face links a copy.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace headrace {

/// Never 0, and greater in a forked child than in its parent.
uint32_t process_generation();

/// True from the moment that the main thread exits, before any static object is destroyed.
bool is_exiting();

/// On Windows, that holds only of the static objects that were made before the last call of this.
void watch_for_exit();

/// Keeps `object` until the process is gone.
void keep_forever(std::shared_ptr<const void> object);

/// Keeps other threads out of a library that is about to tear itself down as the process exits.
class ExitGate {
 public:
  class Pass {
   public:
    /// At a closed gate, any thread but the exiting one sleeps, which usually ends with the
    /// process. It wakes after a while in case an exit handler is waiting for it.
    explicit Pass(ExitGate& gate);
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass();

   private:
    ExitGate& gate_;
  };

  /// For an exit handler. Waits a while for the threads inside to leave.
  void close();
  bool is_closed() const { return closer_ != 0; }

 private:
  std::atomic<int> inside_ = 0;
  std::atomic<int> closer_ = 0;   ///< Its thread's id.
  std::atomic<int> process_ = 0;  ///< That the threads inside belong to.
  std::atomic<bool> has_lapsed_ = false;
};

/// Has `handler` called as the main thread exits, ahead of all that `atexit` knows. There is room
/// for a few.
void at_start_of_exit(void (*handler)());

}  // namespace headrace
