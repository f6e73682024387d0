#include "base/os/clock.h"

#include <windows.h>

namespace headrace::os {

std::chrono::milliseconds coarse_steady_time() {
  return std::chrono::milliseconds(GetTickCount64());
}

std::tm utc_calendar_time(std::time_t time) {
  std::tm parts{};
  gmtime_s(&parts, &time);
  return parts;
}

std::tm local_calendar_time(std::time_t time) {
  std::tm parts{};
  localtime_s(&parts, &time);
  return parts;
}

}  // namespace headrace::os
