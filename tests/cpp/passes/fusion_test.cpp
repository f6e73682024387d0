#include "cpu/backend.h"
#include "cuda/target.h"
#include "passes/steps.h"
#include "support/layers.h"

namespace headrace::test {
namespace {

using ir::MapOp;
using ir::Value;
using testing::ElementsAre;

using Fusion = Passes;

Value channels_first_convolution(Graph& graph, const Value& x, int64_t filters, Sliding sliding) {
  return permute(convolution(graph, permute(x, {0, 2, 3, 1}), filters, sliding), {0, 3, 1, 2});
}

TEST_F(Fusion, AnEncoderLayerIsSevenSteps) {
  const Value x = input({batch, length, 64}), mask = input({batch, length});
  EXPECT_THAT(steps({encoder_layer(graph, x, mask, 2)}),
              ElementsAre("matmul+add", "attention", "matmul+add+add", "layer_norm+multiply+add",
                          "matmul+add+gelu", "matmul+add+add", "layer_norm+multiply+add"));
}

TEST_F(Fusion, ANormWidensEachHeadAsItReads) {
  const Value wide = cast(input({batch, length, 32}, DType::f16), DType::f32);
  const Value heads = reshape(slice(wide, 2, 8, 16), {batch, length, 2, 8});
  EXPECT_THAT(steps({normalize(ir::NormKind::rms, heads, 3)}), ElementsAre("cast+rms_norm"));
}

TEST_F(Fusion, AResidualBlockIsAStepForEachConvolution) {
  const Value x = permute(relu(input({batch, length, length, 8})), {0, 3, 1, 2});
  const Value inner = relu(channels_first_convolution(graph, x, 4, {.pad = 1}));
  const Value sum = channels_first_convolution(graph, inner, 12, {.size = 1}) +
                    channels_first_convolution(graph, x, 12, {.size = 1});
  EXPECT_THAT(steps({permute(relu(sum), {0, 2, 3, 1})}),
              ElementsAre("maximum", "conv+add+maximum", "matmul+add", "matmul+add+add+maximum"));
}

TEST_F(Fusion, PatchesBecomeASequenceWithoutBeingTransposed) {
  const Value patches =
      channels_first_convolution(graph, input({batch, 3, 8, 8}), 16, {.size = 4, .stride = 4});
  const Value sequence = permute(merge_axes(patches, 2, 4), {0, 2, 1});
  EXPECT_THAT(steps({ir::concat({-input({batch, 1, 16}), sequence}, 1)}),
              ElementsAre("negate", "copy", "matmul+add", "copy"));
}

TEST_F(Fusion, AMaskIsSummedBeforeItIsRepeatedForABatchOfWindows) {
  const Value mask = broadcast_to(graph.weight(DType::f32, {4, 1, 5}), {batch, 4, 3, 5});
  EXPECT_THAT(steps({merge_axes(mask, 0, 2) + graph.weight(DType::f32, {3, 5})}),
              ElementsAre("copy"));
}

TEST_F(Fusion, AConcatLiesAsMostOfItsPartsDo) {
  const Value x = input({batch, 8, 4, 4});
  const auto branch = [&] { return channels_first_convolution(graph, x, 8, {.pad = 1}); };
  Value deep = x;
  for (int i = 0; i < 9; ++i) deep = relu(-deep);
  const Value joined = permute(ir::concat({branch(), branch(), deep}, 1), {0, 2, 3, 1});
  EXPECT_THAT(steps({joined}), testing::Not(testing::Contains("concat")));
}

TEST_F(Fusion, TwoTransposesAroundAReshapeAreOneCopy) {
  const Value planes = permute(-input({batch, 6, 8}), {0, 2, 1});
  const Value heads = permute(reshape(planes, {batch * 2, 4, 2, 3}), {0, 2, 3, 1});
  EXPECT_THAT(steps({heads}), ElementsAre("negate", "copy"));
}

TEST_F(Fusion, OnAGpuAGateInOneMatmulJoinsItsEpilogue) {
  const Value both = linear(graph, input({batch, length, 16}), 48);
  const Value gated = map(MapOp::sigmoid, {slice(both, 2, 24, 24)}) * slice(both, 2, 0, 24);
  EXPECT_THAT(step_names(graph.compile({gated}, cuda::kTarget)),
              ElementsAre("matmul+add+sigmoid+add+multiply"));
}

TEST_F(Fusion, AMaskThatIsCastAndIndexedIsOneStep) {
  const Dim width = length + past;
  const Value mask = cast(input({batch, width}, DType::i64, Fill::index(0, 2)), DType::boolean);
  const Value flat = unsqueeze(ir::iota(batch), 1) * ir::size_scalar(width) + ir::iota(length);
  const Value seen = take(merge_axes(mask, 0, 2), flat, 0);
  EXPECT_THAT(steps({select(seen, ir::scalar(0, DType::f32), ir::scalar(-9, DType::f32))}),
              ElementsAre("gather+cast+select"));
}

TEST_F(Fusion, PositionEmbeddingsAreGatheredWhereTheyAreAdded) {
  const Value table = graph.weight(DType::f32, {64, 24});
  const Value positions = take(table, ir::iota(length) + ir::size_scalar(past), 0);
  EXPECT_THAT(steps({input({batch, length, 24}) + positions}), ElementsAre("gather+add"));
}

TEST_F(Fusion, ArithmeticOnPositionsStillWraps) {
  const Value huge = ir::integer_scalar(INT64_MAX - 1);
  EXPECT_THAT(steps({(ir::iota(length) + huge) * huge}), ElementsAre("add+multiply"));
}

TEST_F(Fusion, AReductionTakesMapsOnBothSides) {
  const Value x = input({batch, length});
  EXPECT_THAT(steps({map(MapOp::sqrt, {reduce(ir::ReduceOp::sum, x * x, {0})})}),
              ElementsAre("multiply+reduce_add+sqrt"));
}

TEST_F(Fusion, NothingIsComputedTwice) {
  const Value shared = map(MapOp::exp, {input({length, 4})});
  EXPECT_THAT(steps({-shared, relu(shared)}), ElementsAre("exp", "negate", "maximum"));
}

TEST_F(Fusion, AnOutputIsStoredThoughAnotherStepReadsIt) {
  const Value sum = linear(graph, input({length, 4}), 6);
  EXPECT_THAT(steps({sum, relu(sum)}), ElementsAre("matmul+add", "maximum"));
}

TEST_F(Fusion, MatmulsWithEpiloguesOfTheirOwnStayApart) {
  const Value x = input({length, 4});
  EXPECT_THAT(steps({relu(linear(graph, x, 6)), -linear(graph, x, 6)}),
              ElementsAre("matmul+add+maximum", "matmul+add+negate"));
}

TEST_F(Fusion, ALongChainIsCutIntoBoundedSteps) {
  Value x = input({length});
  for (int i = 0; i < 100; ++i) x = map(MapOp::sigmoid, {x});
  EXPECT_EQ(steps({x}).size(), 4);
}

TEST_F(Fusion, ASoftmaxAddsItsOwnMask) {
  const Value scores = matmul(input({batch, length, 8}), input({batch, 8, length})) * 0.25;
  EXPECT_THAT(steps({softmax(scores + input({batch, 1, length}))}),
              ElementsAre("matmul+multiply", "add+softmax"));
}

TEST_F(Fusion, PixelsArePaddedToTheTargetsAlignment) {
  const Value y = convolution(graph, input({batch, 9, 9, 3}, DType::f16), 8, {});
  const ir::Program padded = graph.compile({y}, cuda::kTarget);
  EXPECT_TRUE(padded.steps.back().operands[0].layout.shape.back().is(8));
}

TEST_F(Passes, AProductOfScalesGetsNoStepWhereStepsAreCostly) {
  const Value scale = cast(input({}, DType::u8), DType::f32) * graph.weight(DType::f32, {8});
  const Values outputs{input({length, 8}) * scale, input({batch, 8}) + scale};
  EXPECT_THAT(steps(outputs), ElementsAre("cast", "multiply", "multiply", "add"));
  EXPECT_THAT(step_names(graph.compile(outputs, cuda::kTarget)),
              ElementsAre("cast+multiply+multiply", "cast+multiply+add"));
}

TEST_F(Passes, TheIndexOfARowGetsNoStepWhereStepsAreCostly) {
  const Value place =
      reshape(ir::iota(length), {length, 1}) - input({1, 1}, DType::i64, Fill::index(0, 3));
  const Value zero = ir::integer_scalar(0), row = map(ir::MapOp::maximum, {place, zero});
  const auto shifted = [&] {
    return select(map(ir::MapOp::less, {place, zero}), input({length, 8}),
                  take_along(input({length, 8}), row, 0));
  };
  Runner runner(BackendKind::cpu, graph, {shifted(), shifted()},
                cpu::make_backend(make_thread_pool(1)), cuda::kTarget);
  EXPECT_EQ(runner.program().steps.size(), 2);
  EXPECT_EQ(runner.check({1, 18, 0}, Rounding::none), "");
}

TEST_F(Passes, AGroupNormIsThreePassesOverAnImageWhereTransposesAreCostly) {
  for (const int64_t groups : {3, 12}) {
    const Value x = input({batch, length, 5, 12}, DType::f16);
    Runner runner(BackendKind::cpu, graph, {group_norm(graph, x, groups)},
                  cpu::make_backend(make_thread_pool(1)), cuda::kTarget);
    EXPECT_EQ(runner.check({3, 18, 7}, Rounding::summed), "");
    const auto covers_image = [&](const ir::Step& step) {
      return same(product(step.prologue.shape), x.element_count()) ||
             same(product(step.epilogue.shape), x.element_count());
    };
    EXPECT_EQ(std::ranges::count_if(runner.program().steps, covers_image), 3);
    EXPECT_TRUE(runner.program().steps.back().core.is<ir::Map>());
  }
}

}  // namespace
}  // namespace headrace::test
