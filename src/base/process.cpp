#include "base/process.h"

#include <array>
#include <chrono>
#include <thread>
#include <utility>
#include "base/os/exit.h"
#include "base/os/process.h"

namespace headrace {
namespace {

using namespace std::chrono_literals;

std::atomic<bool> exit_has_begun = false;
std::array<std::atomic<void (*)()>, 4> first_exit_handlers{};
thread_local int passes_held = 0;

void begin_exit() {
  if (exit_has_begun.exchange(true)) return;
  for (const auto& slot : first_exit_handlers) {
    if (const auto handler = slot.load()) handler();
  }
}

[[gnu::constructor]] void watch_from_the_start() { watch_for_exit(); }

}  // namespace

uint32_t process_generation() {
  static std::atomic<uint32_t> generation = 1;
  [[maybe_unused]] static const bool is_watching = [] {
    os::call_in_forked_children([] { ++generation; });
    return true;
  }();
  return generation.load(std::memory_order_relaxed);
}

void watch_for_exit() { os::call_at_start_of_exit(begin_exit); }

bool is_exiting() { return exit_has_begun || os::is_last_thread_standing(); }

void at_start_of_exit(void (*handler)()) {
  static constinit std::atomic<size_t> count = 0;
  first_exit_handlers.at(count++) = handler;
}

void keep_forever(std::shared_ptr<const void> object) {
  struct Kept {
    std::shared_ptr<const void> object;
    Kept* next;
  };
  static std::atomic<Kept*> newest = nullptr;  // So that leak checkers find them.
  auto* kept = new Kept{std::move(object), nullptr};
  kept->next = newest.exchange(kept);
}

ExitGate::Pass::Pass(ExitGate& gate) : gate_(gate) {
  constexpr auto kLongestSleep = 3s;
  if (gate.process_.load(std::memory_order_relaxed) == 0) gate.process_ = os::process_id();
  ++gate.inside_;
  ++passes_held;
  const bool is_nested = passes_held > 1;
  if (is_nested || !gate.is_closed() || gate.has_lapsed_ || gate.closer_ == os::thread_id()) return;
  --gate.inside_;
  std::this_thread::sleep_for(kLongestSleep);
  gate.has_lapsed_ = true;
  ++gate.inside_;
}

ExitGate::Pass::~Pass() {
  --passes_held;
  --gate_.inside_;
}

void ExitGate::close() {
  constexpr auto kLongestWait = 10s;
  const bool was_closed = closer_.exchange(os::thread_id()) != 0;
  if (was_closed || process_ != os::process_id() || os::is_last_thread_standing()) return;
  const auto deadline = std::chrono::steady_clock::now() + kLongestWait;
  while (inside_ > passes_held && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(1ms);
}

}  // namespace headrace
