#include <algorithm>
#include <cmath>
#include <numbers>

#include "backend/cases.h"
#include "passes/steps.h"
#include "support/layers.h"

namespace headrace::test {
namespace {

using ir::MapOp;
using ir::Value;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

auto lacks(const std::string& name) { return Not(Contains(HasSubstr(name))); }

using Gelu = Passes;

TEST_F(Gelu, IsFoundHoweverItsProductsAreGrouped) {
  const Value x = input({length}), y = input({length});
  const Value halved_first = y * 0.5 * (map(MapOp::erf, {y * std::sqrt(0.5)}) + 1);
  EXPECT_THAT(steps({spelled_out_gelu(x), halved_first}), ElementsAre("gelu", "gelu"));
}

TEST_F(Gelu, KeepsItsTanhFormApart) {
  const Value x = input({length});
  const Value inner = (x + x * x * x * 0.044715) * std::sqrt(2 / std::numbers::pi);
  EXPECT_THAT(steps({x * 0.5 * (map(MapOp::tanh, {inner}) + 1)}), ElementsAre("gelu_tanh"));
}

TEST_F(Gelu, IsRefusedForOtherConstantsOrAnotherOperand) {
  const Value x = input({length}), y = input({length});
  const auto gated = [](const Value& a, const Value& b) {
    return a * (map(MapOp::erf, {b}) + 1) * 0.5;
  };
  EXPECT_THAT(steps({gated(x, x / 1.41), gated(x, y / std::numbers::sqrt2)}), lacks("gelu"));
}

using Norms = Passes;

Value divided_by_rms(const Value& x, const Value& of, int axis) {
  return x / map(MapOp::sqrt, {mean(of * of, {axis}) + 1e-3});
}

TEST_F(Norms, AreFoundInReductions) {
  const Value x = input({length, 8}), y = input({length, 8}), z = input({length, 8});
  const Value weights = map(MapOp::exp, {z - reduce(ir::ReduceOp::maximum, z, {1})});
  EXPECT_THAT(steps({spelled_out_layer_norm(x), divided_by_rms(y, y, 1),
                     weights / reduce(ir::ReduceOp::sum, weights, {1})}),
              ElementsAre("layer_norm", "rms_norm", "softmax"));
}

TEST_F(Norms, AreFoundInHalfPrecision) {
  EXPECT_THAT(steps({spelled_out_layer_norm(input({length, 32}, DType::f16))}),
              ElementsAre("layer_norm"));
}

TEST_F(Norms, AreRefusedAcrossAxesOrOperands) {
  const Value x = input({8, 8}), centred = x - mean(x, {0});
  EXPECT_THAT(steps({divided_by_rms(centred, centred, 1), divided_by_rms(x, input({8, 8}), 1)}),
              lacks("layer_norm"));
}

class Attention : public Passes {
 protected:
  Value heads(const Dim& count) { return input({batch, 2, count, 8}); }
  Value scores() const { return matmul(q, permute(k, {0, 1, 3, 2})); }

  /// The one step that `result` compiles to, beside any that prepare its bias.
  const ir::Step& only_step(const Value& result) {
    EXPECT_THAT(steps({permute(result, {0, 2, 1, 3})}), lacks("matmul"));
    EXPECT_TRUE(program.steps.back().core.is<ir::Attention>());
    return program.steps.back();
  }

  Dim keys = length + past;
  Value q = heads(length), k = heads(keys), v = heads(keys);
};

TEST_F(Attention, TakesScalesFromBothOperands) {
  const Value scaled = matmul(q * 0.5, permute(k, {0, 1, 3, 2}) * 0.25);
  const auto* fused = only_step(matmul(softmax(scaled * 3), v)).core.as<ir::Attention>();
  EXPECT_EQ(fused->query_scale, 0.125);
  EXPECT_EQ(fused->scale, 3);
}

TEST_F(Attention, LeavesAKeyMaskUnexpanded) {
  const ir::Step& step = only_step(attention(q, k, v, input({batch, 1, 1, keys}), true));
  EXPECT_TRUE(step.operands.at(3).layout.strides[2].is(0));
  EXPECT_EQ(step.core.as<ir::Attention>()->zero_rows, ir::Attention::ZeroRows::undefined);
}

TEST_F(Attention, TurnsACausalMaskIntoAnOffset) {
  const ir::Step& step = only_step(attention(q, k, v, causal_bias(DType::f32, length, keys)));
  const auto& causal = step.core.as<ir::Attention>()->causal;
  EXPECT_TRUE(causal && same(causal->offset, past) && causal->adds);
  EXPECT_EQ(program.steps.size(), 1);
}

TEST_F(Attention, KeepsAMildPenaltyAsABias) {
  const Value visible =
      map(MapOp::less_equal, {unsqueeze(ir::iota(keys), 0), unsqueeze(ir::iota(length), 1)});
  const Value bias = select(visible, ir::scalar(0, DType::f32), ir::scalar(-2, DType::f32));
  EXPECT_FALSE(only_step(attention(q, k, v, bias)).core.as<ir::Attention>()->causal);
}

TEST_F(Attention, ScalesABiasThatIsAddedFirst) {
  only_step(matmul(softmax((scores() + input({length, keys})) * 0.25), v));
}

TEST_F(Attention, TakesAMaskThatReplacesScores) {
  const Value hidden = input({batch, 1, 1, keys}, DType::boolean);
  const Value logits = select(hidden, ir::scalar(-1e9, DType::f32), scores() * 0.25);
  EXPECT_TRUE(only_step(matmul(softmax(logits), v)).operands.at(3).layout.strides[2].is(0));
}

TEST_F(Attention, TakesAMildPenaltyThatReplacesScores) {
  const Value logits =
      select(input({length, keys}, DType::boolean), scores(), ir::scalar(-3, DType::f32));
  EXPECT_TRUE(only_step(matmul(softmax(logits), v)).core.as<ir::Attention>()->has_fill);
}

TEST_F(Attention, IsRefusedWhenItsLogitsPassThroughANarrowerType) {
  const Value logits = cast(scores() + input({length, keys}), DType::f16);
  EXPECT_THAT(steps({matmul(cast(softmax(logits), DType::f32), v)}), lacks("attention"));
}

TEST_F(Attention, IsFoundWithBatchAndHeadsMergedAroundItsMask) {
  const auto merged = [](const Value& x) { return merge_axes(x, 0, 2); };
  const Value products = matmul(merged(q), permute(merged(k), {0, 2, 1}));
  const Value logits = reshape(products, {batch, 2, length, keys}) + input({batch, 1, 1, keys});
  only_step(reshape(matmul(softmax(merged(logits)), merged(v)), q.shape()));
  EXPECT_EQ(program.steps.size(), 1);
}

TEST_F(Attention, ReadsGqaHeadsWithoutRepeatingThem) {
  const auto repeated = [&](const Value& x) {
    return merge_axes(broadcast_to(unsqueeze(x, 2), {batch, 2, 3, keys, 8}), 1, 3);
  };
  only_step(attention(input({batch, 6, length, 8}), repeated(k), repeated(v), {}));
  EXPECT_EQ(program.steps.size(), 1);
}

TEST_F(Attention, FindsGqaHeadsInKeysTransposedAsOneBatch) {
  const auto repeated = [&](const Value& x) {
    return merge_axes(broadcast_to(unsqueeze(x, 2), {batch, 2, 3, keys, 8}), 1, 3);
  };
  const Value transposed =
      reshape(permute(merge_axes(repeated(k), 0, 2), {0, 2, 1}), {batch, 6, 8, keys});
  only_step(matmul(softmax(matmul(input({batch, 6, length, 8}), transposed)), repeated(v)));
  EXPECT_EQ(program.steps.size(), 1);
}

TEST_F(Attention, RopeIsOneStepAfterTwoSharedTables) {
  const Value cosine = input({length, 8}), sine = input({length, 8});
  const auto rotated = [&](const Value& x) {
    return x * cosine + ir::concat({-slice(x, 3, 4, 4), slice(x, 3, 0, 4)}, 3) * sine;
  };
  EXPECT_EQ(steps({rotated(q), rotated(heads(length)), rotated(heads(length))}).size(), 2 + 3);
}

// Or those cases would test matmuls and a softmax instead.
TEST_F(Attention, IsFoundInEveryCaseOfTheBackEnds) {
  Cases cases;
  add_attention_cases(cases);
  for (const Case& tested : cases) {
    const ir::Program compiled = tested.compile(cpu::kTarget);
    const auto found = std::ranges::find_if(
        compiled.steps, [](const ir::Step& step) { return step.core.is<ir::Attention>(); });
    ASSERT_NE(found, compiled.steps.end()) << tested.name;
    if (tested.name.find("causal") == std::string::npos) continue;
    EXPECT_TRUE(found->core.as<ir::Attention>()->causal) << tested.name;
  }
}

TEST_F(Attention, IsRefusedWhenItsWeightsAreWanted) {
  const Value weights = softmax(scores());
  EXPECT_THAT(steps({matmul(weights, v), weights}), lacks("attention"));
}

TEST_F(Attention, IsRefusedForASoftmaxOverQueries) {
  EXPECT_THAT(steps({matmul(normalize(ir::NormKind::softmax, scores(), 2), v)}),
              lacks("attention"));
}

}  // namespace
}  // namespace headrace::test
