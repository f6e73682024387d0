#include "progress.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include "base/os/terminal.h"

namespace headrace::cli {
namespace {

std::string bar(double share) {
  constexpr int kWidth = 20;
  const std::string done(static_cast<size_t>(share * kWidth), '#');
  return fmt::format(" [{:{}}] {:3.0f}%", done, kWidth, 100 * share);
}

void replace_line(const std::string& line) { std::fputs(("\r\x1B[K" + line).c_str(), stderr); }

}  // namespace

Progress::Progress(std::string_view stage) : stage_(stage) {
  if (os::stderr_can_redraw())
    drawer_ = std::jthread([this](const std::stop_token& stop) { draw_until(stop); });
}

void Progress::begin(std::string_view stage) {
  const std::scoped_lock lock(mutex_);
  stage_ = stage;
  share_.reset();
}

void Progress::reach(double share) {
  const std::scoped_lock lock(mutex_);
  share_ = std::clamp(share, 0.0, 1.0);
}

void Progress::draw_until(const std::stop_token& stop) {
  using Clock = std::chrono::steady_clock;
  constexpr auto kInterval = std::chrono::milliseconds(250);
  const Clock::time_point start = Clock::now();
  std::condition_variable_any pause;
  std::string line;
  std::unique_lock lock(mutex_);
  while (!pause.wait_for(lock, stop, kInterval, [&] { return stop.stop_requested(); })) {
    const std::chrono::duration<double> taken = Clock::now() - start;
    line = fmt::format("{:5.1f} s  {}{}", taken.count(), stage_, share_ ? bar(*share_) : "");
    lock.unlock();  // A terminal that is paused must not hold up the work.
    replace_line(line);
    lock.lock();
  }
  if (!line.empty()) replace_line("");
}

}  // namespace headrace::cli
