#include <algorithm>
#include <atomic>

#include "support/models.h"

namespace headrace::test {
namespace {

using testing::ElementsAre;

class CustomOperators : public OnEachDevice {
 protected:
  /// y = -Mine(x + x)
  static Session load(const std::function<CustomKernel(const CustomNode&)>& make) {
    return ModelWriter()
        .input("x", DType::f32, {"n"})
        .node("Add", {"x", "x"}, {"doubled"})
        .node("com.example.Mine", {"doubled"}, {"mine"}, {{"least", 3.0F}})
        .node("Neg", {"mine"}, {"y"})
        .output("y", DType::f32, {"m"})
        .load({.device = device(), .custom_operators = {{"com.example", "Mine", make}}});
  }

  static std::vector<float> run(const Session& session, const std::vector<float>& x) {
    return values_of(session.run({{"x", vector_of(DType::f32, x)}}).at(0));
  }
};

TEST_P(CustomOperators, OneOnTheHostSeesItsNodeAndChoosesItsShape) {
  std::atomic<int> made = 0;
  const Session session = load([&](const CustomNode& node) -> CustomKernel {
    ++made;
    EXPECT_EQ(node.device, device());
    EXPECT_THAT(node.input_types, ElementsAre(DType::f32));
    return {[least = std::get<float>(node.attributes.at("least"))](KernelContext& context) {
      const auto x = context.inputs()[0].elements<float>();
      const auto is_kept = [&](float value) { return value >= least; };
      const Tensor y = context.output(0, DType::f32, {std::ranges::count_if(x, is_kept)});
      std::ranges::copy_if(x, y.elements<float>().begin(), is_kept);
    }};
  });
  EXPECT_THAT(run(session, {1, 2, 0, 5}), ElementsAre(-4, -10));
  EXPECT_THAT(run(session, {7}), ElementsAre(-14));
  EXPECT_THAT(run(session, {0, 1}), ElementsAre());
  EXPECT_EQ(made, 1);
}

TEST_P(CustomOperators, FailuresNameTheNode) {
  const auto failing = [](const std::function<void(KernelContext&)>& kernel) {
    return [kernel] { run(load([&](const CustomNode&) { return CustomKernel{kernel}; }), {1}); };
  };
  EXPECT_THAT(failing([](KernelContext&) { throw std::runtime_error("too cold"); }),
              fails_with(ErrorKind::invalid_argument, "Mine 'mine': too cold"));
  EXPECT_THAT(failing([](KernelContext&) {}),
              fails_with(ErrorKind::invalid_argument, "did not make output 'mine'"));
  EXPECT_THAT(failing([](KernelContext& context) { context.output(1, DType::f32, {}); }),
              fails_with(ErrorKind::invalid_argument, "no output 1"));
}

RUN_ON_EACH_DEVICE(CustomOperators);

}  // namespace
}  // namespace headrace::test
