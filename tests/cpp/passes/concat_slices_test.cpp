#include "cuda/target.h"
#include "passes/steps.h"
#include "support/layers.h"

namespace headrace::test {
namespace {

using ir::Value;
using testing::Contains;
using testing::ElementsAre;
using testing::Not;

class ConcatSlices : public Passes {
 protected:
  /// The steps, which must be the same for a GPU.
  std::vector<std::string> steps_on_both(const Values& outputs) {
    std::vector<std::string> names = steps(outputs);
    EXPECT_EQ(step_names(graph.compile(outputs, cuda::kTarget)), names);
    return names;
  }

  Value image(int64_t channels) { return input({batch, length + 1, 6, channels}); }
  Value layer(const Value& x) { return convolution(graph, x, 8, {.pad = 1}); }
};

TEST_F(ConcatSlices, ADenseBlockIsOnlyItsLayers) {
  EXPECT_THAT(steps_on_both({dense_block(graph, layer(image(8)), 3, 8)}),
              ElementsAre("conv+add", "add+maximum", "conv+add", "add+maximum", "conv+add",
                          "add+maximum", "conv+add"));
}

TEST_F(ConcatSlices, AnInputIsCopiedOnceEvenFromNchw) {
  const auto nchw_layer = [&](const Value& x) {
    return permute(layer(permute(x, {0, 2, 3, 1})), {0, 3, 1, 2});
  };
  Values features{input({batch, 8, length + 1, 6})};
  for (int i = 0; i < 3; ++i) features.push_back(nchw_layer(concat(features, 1)));
  // One transpose is for the first layer, and one for the output.
  EXPECT_THAT(steps_on_both({features.back()}),
              ElementsAre("copy", "conv+add", "copy", "conv+add", "conv+add", "copy"));
}

TEST_F(ConcatSlices, ASkipConnectionIsReadWhereItLies) {
  const Value skip = layer(image(8));
  const Sliding same{.pad = 1};
  const Value down = pool(ir::ReduceOp::maximum, skip, same.window(skip), same.positions(skip));
  EXPECT_THAT(steps_on_both({layer(ir::concat({layer(down), skip}, 3))}),
              ElementsAre("conv+add", "pool", "conv+add", "conv+add"));
}

TEST_F(ConcatSlices, OneStepCopiesAllThePartsThatAreGiven) {
  const Value x = input({length, 8});
  EXPECT_THAT(steps_on_both({ir::concat({x, -x, input({length, 4})}, 1)}),
              ElementsAre("negate", "concat"));
  EXPECT_EQ(program.steps.back().outputs.size(), 2);
}

TEST_F(ConcatSlices, APartStaysDenseForAReaderThatNeedsItSo) {
  const Value x = input({length, 8});
  const Values outputs{ir::concat({-x, x * 2}, 1), scan(ir::ReduceOp::sum, -x, 1)};
  EXPECT_THAT(steps_on_both(outputs), ElementsAre("negate", "multiply", "copy", "scan"));
}

TEST_F(ConcatSlices, ShortRunsAreNotWrittenInPlace) {
  const Value x = input({length, 1});
  EXPECT_THAT(steps_on_both({ir::concat({-x, x * 2}, 1)}), Contains("concat"));
}

TEST_F(ConcatSlices, OnlyAGpuNeedsItsSlicesAligned) {
  const Value x = input({length, 8}), odd = input({length, 5});
  const Values outputs{ir::concat({-odd, x * 2, x * 3}, 1)};
  EXPECT_THAT(steps(outputs), Not(Contains("concat")));
  EXPECT_THAT(step_names(graph.compile(outputs, cuda::kTarget)), Contains("concat"));
}

}  // namespace
}  // namespace headrace::test
