#include "ir/quantized.h"
#include "passes/steps.h"
#include "support/layers.h"

namespace headrace::test {
namespace {

using ir::Value;

class Quantized : public Passes {
 protected:
  static Value dequantized(const Value& values, const Value& zero_point, const Value& scale) {
    return cast(cast(values, DType::i32) - cast(zero_point, DType::i32), DType::f32) * scale;
  }

  Value scales(Sizes shape) {
    return graph.weight(DType::f32, std::move(shape), Fill::normal(0.01));
  }

  Value activations(Shape shape, const Value& scale) {
    return dequantized(input(std::move(shape), DType::u8, Fill::index(0, 256)),
                       ir::integer_scalar(7), scale);
  }

  Value weights(Sizes shape, const Value& scale, int64_t limit = 128) {
    return dequantized(graph.weight(DType::i8, std::move(shape), Fill::index(-limit, limit)),
                       ir::integer_scalar(0), scale);
  }

  /// The one step that `result` compiles to.
  const ir::Step& only_step(const Value& result) {
    EXPECT_THAT(steps({result}), testing::SizeIs(1));
    return program.steps.back();
  }
};

TEST_F(Quantized, AMatmulMultipliesInt8) {
  const Value x = activations({batch, length, 64}, scales({}));
  EXPECT_TRUE(only_step(relu(matmul(x, weights({64, 40}, scales({40}))))).multiplies_int8());
}

TEST_F(Quantized, MatmulsOfOneInputMerge) {
  const Value floats = input({length, 64});
  const Value fixed = activations({length, 64}, scales({})),
              measured = activations({length, 64}, input({}));
  for (const Value& x : {floats, fixed, measured}) {
    const auto projection = [&](int64_t columns) {
      return matmul(x, weights({64, columns}, scales({columns})));
    };
    const Value biased = projection(40) + graph.weight(DType::f32, {40});
    steps({ir::concat({biased, projection(20), projection(24)}, 1)});
    const auto multiplies = [](const ir::Step& step) {
      return step.core.is<ir::MatMul>() || step.core.is<ir::BlockMatMul>();
    };
    EXPECT_EQ(std::ranges::count_if(program.steps, multiplies), 1);
  }
}

TEST_F(Quantized, HalfPrecisionStoresHalvesBetweenMatmuls) {
  const Value x = matmul(activations({length, 64}, scales({})), weights({64, 40}, scales({40})));
  program = graph.compile({spelled_out_layer_norm(x + graph.weight(DType::f32, {40}))},
                          cpu::kTarget, {.precision = DType::f16});
  ASSERT_TRUE(program.steps.front().multiplies_int8());
  EXPECT_EQ(program.steps.front().output_dtype(), DType::f16);
}

TEST_F(Quantized, AConvolutionMultipliesInt8) {
  const Sliding sliding;
  const Value x = activations({batch, length + 2, 5, 16}, scales({}));
  const Value y = conv(x, weights({10, 3, 3, 16}, scales({10, 1, 1, 1})), sliding.window(x), 1,
                       sliding.positions(x));
  EXPECT_TRUE(only_step(y).multiplies_int8());
}

TEST_F(Quantized, RequantizingDividesOnlyConstants) {
  // Powers of two, so that the reference rounds every element the same way.
  const Value x = activations({length, 64}, ir::scalar(0.25, DType::f32));
  const Value bias = cast(graph.weight(DType::i32, {40}), DType::f32);
  const Value y = matmul(x, weights({64, 40}, ir::scalar(0.125, DType::f32))) + bias;
  const ir::Step step =
      only_step(quantize(y, ir::scalar(32, DType::f32), ir::scalar(0, DType::i8)));
  EXPECT_EQ(describe(step), "matmul+subtract+cast+multiply+add+quantize");
  const std::vector<ir::Instruction>& instructions = step.epilogue.instructions;
  EXPECT_EQ(instructions[instructions.back().arguments[1]].real, 1);
}

TEST_F(Quantized, Int8ThatOnlyAMatmulReadsIsQuantizedToUint8) {
  const Value scale = ir::scalar(0.25, DType::f32);
  const Value signed_values = quantize(input({length, 64}), scale, ir::scalar(0, DType::i8));
  const Value y = matmul(cast(signed_values, DType::f32) * scale, weights({64, 40}, scale));
  EXPECT_EQ(steps({y}).front(), "quantize");
}

TEST_F(Quantized, ScalesAlongTheSumKeepFloats) {
  steps({matmul(activations({length, 64}, scales({64})), weights({64, 40}, scales({}))),
         matmul(activations({length, 64}, scales({})), weights({64, 40}, scales({64, 1})))});
  EXPECT_TRUE(std::ranges::none_of(program.steps, &ir::Step::multiplies_int8));
}

TEST_F(Quantized, SmallWeightsStayBlockQuantizedInFourBits) {
  const Value by_block = merge_axes(broadcast_to(scales({40, 3, 1}), {40, 3, 32}), 1, 3);
  const Value matrix = permute(weights({40, 90}, slice(by_block, 1, 0, 90), 8), {1, 0});
  const auto* format = only_step(matmul(input({length, 90}), matrix)).core.as<ir::BlockMatMul>();
  ASSERT_NE(format, nullptr);
  EXPECT_EQ(format->bits, 4);
  EXPECT_EQ(format->block, 32);
}

TEST_F(Quantized, Int8ColumnsStayQuantizedUnderFloatInputs) {
  const Value y = matmul(input({length, 70}), weights({70, 33}, scales({33})));
  const auto* format = only_step(y).core.as<ir::BlockMatMul>();
  ASSERT_NE(format, nullptr);
  EXPECT_EQ(format->bits, 8);
}

}  // namespace
}  // namespace headrace::test
