#pragma once

#include <chrono>
#include <deque>

#include "headrace/session.h"
#include "support/clock.h"

namespace headrace::server {

/// The input shapes for which a model is so quick that waking an instance would cost more than
/// running it. It has no lock of its own.
class QuickShapes {
 public:
  static constexpr auto kQuick = std::chrono::microseconds(100);

  bool contains(const NamedTensors& inputs) const;
  void insert(const NamedTensors& inputs);
  void erase(const NamedTensors& inputs);

 private:
  std::deque<NamedShapes> shapes_;  ///< The latest is first.
};

/// Whether any inputs of these shapes run the same kernels. A loop, for one, may be quick a
/// thousand times and then run for ever.
bool cost_follows_from_shapes(const Session& session, const NamedTensors& inputs);

}  // namespace headrace::server
