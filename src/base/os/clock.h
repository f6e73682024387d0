#pragma once

#include <chrono>
#include <ctime>

namespace headrace::os {

/// A steady time that lags by a few milliseconds, and is cheaper to read than the exact one.
std::chrono::milliseconds coarse_steady_time();

/// As `std::gmtime` and `std::localtime`, which are not thread-safe.
std::tm utc_calendar_time(std::time_t time);
std::tm local_calendar_time(std::time_t time);

}  // namespace headrace::os
