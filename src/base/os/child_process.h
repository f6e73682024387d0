#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/os/exec.h"
#include "base/os/socket.h"

namespace headrace::os {

struct Command {
  std::vector<std::string> words;  ///< The program is found as a shell would find it.
  Environment changes = {};        ///< An empty value removes its variable.
};

/// A program that runs beside this one. It and the processes that it starts are killed when this
/// object goes, or this process ends in any way. A terminal's signals do not reach them.
class ChildProcess {
 public:
  struct Ending {
    bool succeeded;
    std::string description;  ///< Such as "exited with status 1".
  };

  /// The child has `sockets` as its descriptors from 3 on, and shares only the standard output and
  /// error besides. Throws a `std::system_error` if it cannot be started.
  explicit ChildProcess(const Command& command, std::span<const SocketHandle> sockets = {});
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  void kill() const;
  /// Unset while it runs.
  std::optional<Ending> ending() const;
  Ending wait() const;
  size_t resident_bytes() const;

 private:
  int id_ = 0;
  int lifeline_ = -1;
};

}  // namespace headrace::os
