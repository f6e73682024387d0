#include "base/os/clock.h"

namespace headrace::os {

std::chrono::milliseconds coarse_steady_time() {
  using namespace std::chrono;
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return seconds(now.tv_sec) + duration_cast<milliseconds>(nanoseconds(now.tv_nsec));
}

std::tm utc_calendar_time(std::time_t time) {
  std::tm parts{};
  gmtime_r(&time, &parts);
  return parts;
}

std::tm local_calendar_time(std::time_t time) {
  std::tm parts{};
  localtime_r(&time, &parts);
  return parts;
}

}  // namespace headrace::os
