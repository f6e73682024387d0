#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/key.h"

namespace headrace::gpu {

/// One kernel's way through the compiler, shared by all that want it. Any thread may use it.
///
/// It touches no device and no model, so it may run while those are destroyed or captured.
class Compilation : public std::enable_shared_from_this<Compilation> {
 public:
  using Compile = std::function<std::string()>;

  explicit Compilation(Compile compile) : compile_(std::move(compile)) {}

  /// The one that something still holds for `key`, or else a new one.
  static std::shared_ptr<Compilation> of(Key key, Compile compile);

  /// Has it done on another thread, unless all have let go of it by its turn.
  void start();

  /// Whether `code` would not wait, or else would throw.
  bool has_ended() const { return has_ended_; }

  /// Compiles on this thread, unless another has or is.
  const std::string& code();

 private:
  const Compile compile_;
  std::mutex mutex_;
  std::optional<std::string> code_;
  std::atomic<bool> has_started_ = false;
  std::atomic<bool> has_ended_ = false;
};

}  // namespace headrace::gpu
