// Each such test runs in a fresh process, which must end with status 0 and print nothing.
#pragma once

#include <cstdlib>
#include <optional>

#include "support/models.h"
#include "system/system.h"

namespace headrace::test {

inline void require(bool condition) {
  if (!condition) std::abort();
}

inline void run_and_check(const Session& session, const Chain& chain, int64_t rows) {
  const Tensor x = chain.input(rows);
  require(values_of(session.run({{"x", x}}).at(0)) == chain.expected(x));
}

struct Held {
  std::optional<Session> session;
  std::vector<Tensor> tensors;
  std::optional<EnqueuedRun> run;
};

// Made before CUDA starts, and so destroyed after it has shut down.
inline Held early;

class Lifetime : public OnEachDevice {
 protected:
  void SetUp() override {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    // Looking for a GPU would spoil the child's cold start.
    if (GTEST_FLAG_GET(internal_run_death_test).empty()) OnEachDevice::SetUp();
  }

  static Session load(const Chain& chain = {}) { return chain.model().load({.device = device()}); }

  template <class Scenario>
  static void expect_clean_exit(const Scenario& scenario) {
    constexpr unsigned kSecondsAllowed = 100;
    EXPECT_EXIT((kill_this_process_after(kSecondsAllowed), scenario(), std::exit(0)),
                testing::ExitedWithCode(0), testing::IsEmpty());
  }

  static void fill(Held& held) {
    held.session = load();
    held.tensors = held.session->run({{"x", Chain().input(3)}}, {.output_device = device()});
    held.run = held.session->enqueue({{"x", held.tensors.at(0)}});
  }
};

}  // namespace headrace::test
