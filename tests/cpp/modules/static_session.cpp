// A plugin that keeps a model in a static object, with a run still in flight when it is unloaded.
#include <algorithm>

#include "headrace/headrace.h"

extern "C" HEADRACE_API float run_on_zeros(const std::string& model, headrace::Device device) {
  using namespace headrace;
  static const Session session =
      Session::from_bytes(std::as_bytes(std::span(model)), {.device = device, .threads = 3});
  // Enough rows to start the workers.
  const Tensor x(DType::f32, {2000, session.inputs().at(0).shape.value().at(1).size.value()});
  std::ranges::fill(x.elements<float>(), 0);
  const float first = session.run({{"x", x}}).at(0).elements<float>()[0];
  session.enqueue({{"x", x}});
  return first;
}
