#include <gmock/gmock.h>

#include <cmath>

#include "base/elements.h"
#include "cuda/target.h"
#include "ir/quantized.h"
#include "ir/reference.h"
#include "passes/passes.h"
#include "support/layers.h"

namespace headrace::test {
namespace {

/// In the Euclidean norm, of the narrowed graph against the graph as it is. NaN stays.
double relative_error(const Graph& graph, const ir::Value& y, const Sizes& sizes) {
  const std::vector<Tensor> inputs = graph.draw_inputs(sizes, 1);
  const Values narrowed = passes::narrow_floats(passes::recognise_attention({y}), DType::f16);
  const auto exact = to_reals(ir::evaluate(Values{y}, inputs, sizes).at(0));
  const auto near = to_reals(ir::evaluate(narrowed, inputs, sizes).at(0));
  double error = 0, norm = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    error += std::pow(near.at(i) - exact[i], 2);
    norm += std::pow(exact[i], 2);
  }
  return std::sqrt(error / norm);
}

TEST(HalfPrecision, AnEncoderStoresHalvesInAsManyStepsAsAFloat16One) {
  const auto compile = [](DType dtype) {
    Graph graph({2, 9});
    ir::Value x = cast(graph.input(DType::f32, {graph.size(0), graph.size(1), 64}), dtype);
    const ir::Value mask = graph.input(dtype, {graph.size(0), graph.size(1)});
    for (int i = 0; i < 2; ++i) x = encoder_layer(graph, x, mask, 2);
    return graph.compile({x}, cpu::kTarget, {.precision = DType::f16});
  };
  const ir::Program program = compile(DType::f32);
  EXPECT_LE(program.steps.size(), compile(DType::f16).steps.size() + 1);  // One casts the mask.
  for (const ir::Step& step : program.steps)
    EXPECT_EQ(step.output_dtype(), &step == &program.steps.back() ? DType::f32 : DType::f16);
}

TEST(HalfPrecision, AGpuConvertsKvCachesAndImagesInTheStepsThatReadThem) {
  const auto steps = [](DType dtype) {
    Graph graph({1, 7});
    const Dim fresh = graph.size(0), past = graph.size(1);
    const ir::Value x = linear(graph, graph.input(DType::f16, {1, 2, fresh, 64}), 64);
    const ir::Value wide = matmul(cast(x, dtype), graph.weight(dtype, {64, 128}));
    const auto cache = [&](int64_t start) {
      return ir::concat({graph.input(dtype, {1, 2, past, 64}), slice(wide, 3, start, 64)}, 2);
    };
    const ir::Value k = cache(0), v = cache(64);
    const ir::Value mixed = attention(slice(wide, 3, 32, 64), k, v, {});
    const ir::Value image = permute(graph.input(dtype, {1, 3, past + 2, 9}), {0, 2, 3, 1});
    const Values outputs{linear(graph, mixed, 8), k, v, convolution(graph, image, 8, {})};
    return step_names(graph.compile(outputs, cuda::kTarget, {.precision = DType::f16}));
  };
  EXPECT_THAT(steps(DType::f32), testing::SizeIs(steps(DType::f16).size()));
}

TEST(HalfPrecision, QuantizingMovesFewValuesAndThoseByOneStep) {
  Graph graph({200});
  const ir::Value x = linear(graph, graph.input(DType::f32, {graph.size(0), 8}), 8);
  const ir::Value steps =
      quantize(x, ir::scalar(0.037, DType::f32), ir::integer_scalar(-3, DType::i8));
  EXPECT_LT(relative_error(graph, steps, {200}), 5e-3);
  EXPECT_THAT(step_names(graph.compile({steps}, cpu::kTarget, {.precision = DType::f16})).back(),
              testing::EndsWith("multiply+add+quantize"));
}

TEST(HalfPrecision, Int8AndItsSumsAreNotNarrowedWhileOutOfRange) {
  Graph graph({5});
  const ir::Value values = graph.input(DType::u8, {graph.size(0), 256}, Fill::index(90, 110));
  const ir::Value sums =
      int8_matmul(values, graph.weight(DType::i8, {256, 8}, Fill::index(40, 60)));
  const ir::Value floats = cast(values, DType::f32),
                  large = graph.input(DType::f32, values.shape(), Fill::normal(1e6));
  for (const ir::Value& y :
       {cast(sums, DType::f32) * 0.1 * 0.001, floats * 1000, floats * large, floats * 1e-9})
    EXPECT_LT(relative_error(graph, y, {5}), 1e-3);
}

TEST(HalfPrecision, MaskedScoresAreNotStored) {
  Graph graph({5});
  const ir::Value scores =
      matmul(graph.input(DType::f16, {graph.size(0), 8}), graph.weight(DType::f16, {8, 16}));
  EXPECT_THAT(step_names(graph.compile({softmax(scores + graph.input(DType::f16, {16}))})),
              testing::ElementsAre("matmul", "add+softmax"));
}

TEST(HalfPrecision, AMaskTooLargeForAHalfLeavesNoRowUndefined) {
  Graph graph({6, 9});
  const ir::Value x = graph.input(DType::f32, {graph.size(0), graph.size(1), 64});
  const ir::Value mask =
      graph.input(DType::f32, {graph.size(0), graph.size(1)}, Fill::mask(-3e38, true));
  EXPECT_FALSE(std::isnan(relative_error(graph, encoder_layer(graph, x, mask, 2), {6, 9})));
}

TEST(HalfPrecision, AnglesSumsAndEpsilonsStayInFloat32) {
  Graph graph({5000});
  const ir::Value x = linear(graph, graph.input(DType::f32, {graph.size(0), 8}), 8);
  const ir::Value position = cast(ir::positions(x.shape(), 0), DType::f32);
  const ir::Value large_sum = reduce(ir::ReduceOp::sum, x * x + 100, {0});
  EXPECT_LT(relative_error(graph, x * map(ir::MapOp::sin, {position}), {5000}), 2e-3);
  EXPECT_LT(relative_error(graph, large_sum, {5000}), 2e-3);
  EXPECT_LT(relative_error(graph, x * 1000 * 1e-7 + x * 1e-4, {5000}), 2e-3);
}

}  // namespace
}  // namespace headrace::test
