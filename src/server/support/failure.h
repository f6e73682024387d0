#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

#include "support/text.h"

namespace headrace::server {

/// Each protocol has a code for each of these.
enum class Status : uint8_t {
  invalid_argument,
  not_found,
  already_exists,
  forbidden,
  too_large,
  unavailable,
  unsupported,
  cancelled,
  internal,
};

struct Failure {
  Status status;
  std::string message;
};

class Refusal : public std::runtime_error {
 public:
  Refusal(Status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  explicit Refusal(const Failure& failure) : Refusal(failure.status, failure.message) {}

  Status status() const { return status_; }

 private:
  Status status_;
};

template <class... Args>
[[noreturn]] void refuse(Status status, fmt::format_string<Args...> format, Args&&... args) {
  throw Refusal(status, text(format, std::forward<Args>(args)...));
}

/// Refuses over a fault in a request or a configuration.
template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  refuse(Status::invalid_argument, format, std::forward<Args>(args)...);
}

/// What to tell the client of the exception being handled.
Failure current_failure();

}  // namespace headrace::server
