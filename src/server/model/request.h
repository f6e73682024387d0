#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "headrace/session.h"
#include "support/clock.h"
#include "support/failure.h"

namespace headrace::server {

using SequenceId = std::variant<uint64_t, std::string>;

/// What a client says about scheduling. An ensemble passes it on to its steps.
struct Scheduling {
  std::optional<SequenceId> sequence;
  bool starts = false, ends = false;
  uint64_t priority = 0;  ///< 1 is the highest; 0 is the model's default.
  Duration timeout = {};
  bool names_version = false;

  bool continues_sequence() const { return sequence && !starts; }
};

/// A sequence has started on another load of a model, which ends an earlier one with its ID.
struct Restart {
  SequenceId sequence;
  Time arrived;
  bool spares_named_version;  ///< A sequence that asked for its version by number goes on.
};

struct Timing {
  Duration queue = {}, input = {}, infer = {}, output = {};
};

struct Response {
  std::optional<Failure> failure = {};
  NamedTensors outputs = {};
  Timing timing = {};
  /// The thread that responds has no other work, so it may as well encode and send a small answer.
  bool thread_is_free = false;
  /// Puts the sequence back as it was before the request, unless it has moved on since. It is set
  /// only if the request `may_be_undone`, and needs the model to be alive.
  std::function<void()> undo = nullptr;
};

struct WantedOutput {
  std::string name;
  bool may_stay_on_device = false;
};

struct Request {
  NamedTensors inputs;
  std::vector<WantedOutput> outputs;
  Scheduling scheduling;
  /// Whether the client has gone. It may cost a system call.
  std::function<bool()> abandoned;
  /// If set, a sequence moves on only once this has taken the outputs without throwing.
  std::function<void(const NamedTensors&)> take_outputs;
  /// Called once, on any thread. It must not throw.
  std::function<void(Response)> respond;

  bool may_be_undone = false;
  int64_t rows = 1;
  Time queued;
};

inline Failure client_gone() { return {Status::cancelled, "the client has gone"}; }
inline Failure unloaded_by_force() {
  return {Status::unavailable, "the model was unloaded by force"};
}

}  // namespace headrace::server
