#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "headrace/session.h"
#include "model/parameters.h"
#include "support/clock.h"
#include "support/failure.h"

namespace headrace::server {

class Span;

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

  // The rest come only from Python models.
  Parameters parameters = {};
  bool is_empty = false;     ///< It only ends a decoupled model's responses.
  bool is_deferred = false;  ///< It is none: the instance responds to the request itself.
  bool loses_sequence = false;
  uint64_t epoch = 0;  ///< Which of the instance's processes made it.
  /// To be kept until the response has left, since it counts what waits for a slow client.
  std::shared_ptr<void> backlog = nullptr;
};

struct WantedOutput {
  std::string name;
  bool may_stay_on_device = false;
};

struct Request {
  std::string id;
  Parameters parameters;  ///< Those that are for the model, and not for the server.
  NamedTensors inputs;
  std::vector<WantedOutput> outputs;
  Scheduling scheduling;
  /// Whether the client has gone. It may cost a system call.
  std::function<bool()> abandoned;
  /// If set, a sequence moves on only once this has taken the outputs without throwing.
  std::function<void(const NamedTensors&)> take_outputs;
  /// Called once, on any thread. It must not throw.
  std::function<void(Response)> respond;
  /// Takes a decoupled model's responses before the last, one at a time. Unset if the client can
  /// take only one.
  std::function<void(Response)> respond_in_part;
  std::shared_ptr<const Span> trace;  ///< Set if it is traced: the span within which it runs.

  bool may_be_undone = false;
  int64_t rows = 1;
  Time queued;
  // For a sequence that stays on one instance:
  size_t slot = 0;     ///< Its place among that instance's sequences.
  uint64_t epoch = 0;  ///< That of its last response.
};

inline Failure client_gone() { return {Status::cancelled, "the client has gone"}; }
inline Failure unloaded_by_force() {
  return {Status::unavailable, "the model was unloaded by force"};
}

}  // namespace headrace::server
