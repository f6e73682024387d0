#include <chrono>

#include "cuda/caller.h"

namespace headrace::test {
namespace {

using testing::ElementsAre;

class CudaOperators : public OnGpu {
 protected:
  /// y = -Tail(x + x, skip + skip), where Tail leaves out that many elements.
  Session load(Memory count_memory) {
    const auto tail = [this, count_memory](KernelContext& context) {
      seen_stream = context.stream();
      const Tensor& x = context.inputs()[0];
      EXPECT_EQ(x.device(), kGpu);
      const Tensor& count = context.inputs()[1];
      EXPECT_EQ(count.device(), count_memory == Memory::host ? Device::cpu() : kGpu);
      const int64_t skip = count_memory == Memory::host ? count.elements<int64_t>()[0] : 0;
      const Tensor y = context.output(0, DType::f32, {x.element_count() - skip});
      enqueue_copy({DType::f32, y.shape(), static_cast<float*>(x.data()) + skip, kGpu}, y,
                   context.stream());
    };
    const auto make = [=](const CustomNode&) {
      return CustomKernel{tail, {Memory::device, count_memory}, {Memory::device}};
    };
    return ModelWriter()
        .input("x", DType::f32, {"n"})
        .input("skip", DType::i64, {"1"})
        .node("Add", {"x", "x"}, {"doubled"})
        .node("Add", {"skip", "skip"}, {"count"})
        .node("com.example.Tail", {"doubled", "count"}, {"tail"})
        .node("Neg", {"tail"}, {"y"})
        .output("y", DType::f32, {"m"})
        .load({.device = kGpu, .custom_operators = {{"com.example", "Tail", make}}});
  }

  static NamedTensors inputs(float first, int64_t skip) {
    return {{"x", copy_to(vector_of<float>(DType::f32, {first, 2, 3}), kGpu)},
            {"skip", copy_to(vector_of<int64_t>(DType::i64, {skip}), kGpu)}};
  }

  Stream seen_stream = nullptr;
};

TEST_F(CudaOperators, AHostInputIsNeverStale) {
  const Session session = load(Memory::host);
  const auto stream = make_stream();
  const NamedTensors given = inputs(1, 0), later = inputs(1, 1);
  EXPECT_THAT(values_of(session.run(given).at(0)), ElementsAre(-2, -4, -6));
  const Barrier barrier(stream.get());
  enqueue_copy(later.at("skip"), given.at("skip"), stream.get());
  const std::jthread opener([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    barrier.open();
  });
  EXPECT_THAT(values_of(session.run(given, {.stream = stream.get()}).at(0)), ElementsAre(-6));
  EXPECT_EQ(seen_stream, stream.get());
}

TEST_F(CudaOperators, OneThatStaysOnTheGpuCanBeCaptured) {
  const Session session = load(Memory::device);
  const auto stream = make_stream();
  const NamedTensors given = inputs(1, 0);
  session.run(given);
  session.prepare({{"x", {3}}, {"skip", {1}}});  // It knows less, and must not undo that.
  Tensor y;
  const CapturedGraph graph(stream.get(), [&] {
    y = session.run(given, {.output_device = kGpu, .stream = stream.get()}).at(0);
  });
  copy(inputs(9, 0).at("x"), given.at("x"));
  graph.replay();
  EXPECT_THAT(values_of(y), ElementsAre(-18, -4, -6));
}

TEST_F(CudaOperators, OneWithAHostInputIsRefusedUnderCapture) {
  const Session session = load(Memory::host);
  const auto stream = make_stream();
  const NamedTensors given = inputs(1, 0);
  session.run(given);
  const CapturedGraph graph(stream.get(), [&] {
    EXPECT_THAT([&] { session.run(given, {.stream = stream.get()}); },
                fails_with(ErrorKind::invalid_argument, "Tail 'tail'"));
  });
  EXPECT_EQ(graph.node_count(), 0);
}

}  // namespace
}  // namespace headrace::test
