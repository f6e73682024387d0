#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace headrace::server {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = std::chrono::nanoseconds;

constexpr Time kNever = Time::max();

/// Stops at a year, so that adding the result to a time cannot overflow.
inline Duration from_microseconds(uint64_t count) {
  constexpr uint64_t kYear = uint64_t{365} * 24 * 3600 * 1'000'000;
  return std::chrono::microseconds(std::min(count, kYear));
}

}  // namespace headrace::server
