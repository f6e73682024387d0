// The reference loops, against values worked out on paper.
#include "ir/reference.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numbers>

#include "base/elements.h"
#include "ir/build.h"
#include "ir/simplify.h"

namespace headrace::ir {
namespace {

using Numbers = std::vector<double>;

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

Value tensor(std::vector<int64_t> shape, const Numbers& numbers, DType dtype = DType::f64) {
  return constant(from_reals(dtype, std::move(shape), numbers));
}

Value vector(const Numbers& numbers, DType dtype = DType::f64) {
  return tensor({std::ssize(numbers)}, numbers, dtype);
}

Numbers numbers_in(const Value& value) { return to_reals(evaluate(value)); }

auto are(const Numbers& numbers) {
  return testing::Pointwise(testing::NanSensitiveDoubleNear(1e-12), numbers);
}

TEST(Reference, IntegerArithmeticIsDefinedEverywhere) {
  const Value a = vector({-7, 7, -128, 5}, DType::i8), b = vector({2, -2, -1, 0}, DType::i8);
  EXPECT_THAT(numbers_in(a / b), are({-3, -3, -128, 0}));
  EXPECT_THAT(numbers_in(map(MapOp::remainder, {a, b})), are({-1, 1, 0, 0}));
  EXPECT_THAT(numbers_in(a + b), are({-5, 5, 127, 5}));
  EXPECT_THAT(numbers_in(map(MapOp::power, {a, b})), are({49, 0, 0, 1}));
  EXPECT_THAT(numbers_in(map(MapOp::shift_right, {a, b})), are({-2, 0, -1, 5}));
}

TEST(Reference, ExtremesPassNaNOnAndHaveIdentities) {
  const Value x = tensor({2, 2}, {1, kNaN, 3, 2});
  EXPECT_THAT(numbers_in(reduce(ReduceOp::maximum, x, {1})), are({kNaN, 3}));
  EXPECT_THAT(numbers_in(reduce(ReduceOp::minimum, x, {0})), are({1, kNaN}));
  EXPECT_THAT(numbers_in(reduce(ReduceOp::maximum, vector({}), {0})), are({-kInfinity}));
  EXPECT_THAT(numbers_in(reduce(ReduceOp::product, vector({}), {0})), are({1}));
}

TEST(Reference, ReducesAndScansAnyAxes) {
  const Value x = tensor({2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8});
  EXPECT_THAT(numbers_in(reduce(ReduceOp::sum, x, {0, 2})), are({14, 22}));
  EXPECT_THAT(numbers_in(scan(ReduceOp::product, x, 1)), are({1, 2, 3, 8, 5, 6, 35, 48}));
}

TEST(Reference, Norms) {
  const Value logits = vector({1000, 1000 + std::log(3), -kInfinity});
  EXPECT_THAT(numbers_in(normalize(NormKind::softmax, logits, 0)), are({0.25, 0.75, 0}));
  EXPECT_THAT(numbers_in(normalize(NormKind::log_softmax, vector({4, 4}), 0)),
              are({-std::numbers::ln2, -std::numbers::ln2}));
  EXPECT_DOUBLE_EQ(numbers_in(normalize(NormKind::log_softmax, vector({0, -50}), 0))[0],
                   -std::exp(-50));
  EXPECT_THAT(numbers_in(normalize(NormKind::standard, vector({1, 7}), 0, 16)), are({-0.6, 0.6}));
  EXPECT_THAT(numbers_in(normalize(NormKind::rms, vector({1, 7}), 0)), are({0.2, 1.4}));
}

TEST(Reference, SortsStablyWithNaNLargest) {
  const Value x = vector({2, kNaN, 1, 2});
  EXPECT_THAT(numbers_in(argsort(x, 0, 4, false)), are({2, 0, 3, 1}));
  EXPECT_THAT(numbers_in(argsort(x, 0, 3, true)), are({1, 0, 3}));
}

TEST(Reference, GathersFromEitherEndAndRefusesBeyond) {
  const Value x = tensor({2, 3}, {1, 2, 3, 4, 5, 6});
  EXPECT_THAT(numbers_in(take(x, vector({-1, 0}, DType::i32), 1)), are({3, 1, 6, 4}));
  EXPECT_THAT(numbers_in(take_along(x, tensor({1, 3}, {1, 0, 1}, DType::i64), 0)), are({4, 2, 6}));
  EXPECT_THROW(numbers_in(take(x, vector({0, 3}, DType::i64), 1)), Error);
}

TEST(Reference, ScattersInOrder) {
  const Value data = tensor({2, 1}, {1, 2}), updates = tensor({2, 1}, {10, 20});
  const Value rows = vector({1, 1}, DType::i64);
  EXPECT_THAT(numbers_in(scatter(data, rows, updates, std::nullopt)), are({1, 20}));
  EXPECT_THAT(numbers_in(scatter(data, rows, updates, ReduceOp::sum)), are({1, 32}));
}

TEST(Reference, MultipliesBatchesOfMatrices) {
  const Value a = tensor({1, 2}, {1, 2}), b = tensor({2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8});
  EXPECT_THAT(numbers_in(matmul(a, b)), are({7, 10, 19, 22}));
  EXPECT_THAT(numbers_in(matmul(tensor({1, 0}, {}), tensor({0, 2}, {}))), are({0, 0}));
}

TEST(Reference, WindowsSkipThePadding) {
  const Value x = tensor({1, 4, 2}, {1, -1, 2, -2, 3, -3, 4, -4});
  const Window window{.size = {2}, .strides = {2}, .dilations = {2}, .pads = {1}};
  const Value weights = tensor({2, 2, 1}, {10, 1, 100, 1});
  EXPECT_THAT(numbers_in(conv(x, weights, window, 2, {2})), are({2, -2, 24, -204}));
  EXPECT_THAT(numbers_in(pool(ReduceOp::maximum, x, window, {2})), are({2, -2, 4, -2}));
}

TEST(Reference, AttentionMasksByPositionAndByBias) {
  const Value q = tensor({1, 1, 2, 1}, {1, 1}), k = tensor({1, 1, 2, 1}, {0, 2 * std::log(3)});
  const Value v = tensor({1, 1, 2, 1}, {4, 8});
  const Value hidden = tensor({1, 1, 2, 2}, {-kInfinity, -kInfinity, -kInfinity, 0});
  const auto attend = [](const Attention& attention, std::vector<Value> operands) {
    return numbers_in(apply(attention, std::move(operands), DType::f64, {1, 2, 1, 1}));
  };
  const auto causal = [](double fill, bool adds) {
    return Attention{.scale = 0.5, .causal = Attention::Causal{0, fill, adds}};
  };
  const auto biased = [](Attention::ZeroRows rows) {
    return Attention{.scale = 0.5, .has_bias = true, .zero_rows = rows};
  };
  using enum Attention::ZeroRows;
  EXPECT_THAT(attend({.scale = 0.5}, {q, k, v}), are({7, 7}));
  EXPECT_THAT(attend(causal(-kInfinity, true), {q, k, v}), are({4, 7}));
  EXPECT_THAT(attend(biased(none), {q, k, v, hidden}), are({kNaN, 8}));
  EXPECT_THAT(attend(biased(undefined), {q, k, v, hidden}), are({0, 8}));

  const Value second_is_nan = tensor({1, 1, 2, 1}, {0, kNaN});
  const Value fill = tensor({1, 1, 2, 2}, {kNaN, -kInfinity, -1e9, -1e9});
  EXPECT_THAT(attend({.has_fill = true}, {q, second_is_nan, v, fill}), are({4, 6}));
  EXPECT_THAT(attend(causal(-kInfinity, false), {q, second_is_nan, v}), are({4, kNaN}));
  EXPECT_THAT(attend(causal(-kInfinity, true), {q, second_is_nan, v}), are({kNaN, kNaN}));
  EXPECT_THAT(attend(causal(-kInfinity, false), {q, k, second_is_nan}), are({kNaN, kNaN}));
  EXPECT_THAT(attend(biased(undefined), {q, second_is_nan, v, hidden}), are({0, 0}));
  EXPECT_THAT(attend(biased(masked), {q, second_is_nan, v, hidden}), are({0, kNaN}));
}

}  // namespace
}  // namespace headrace::ir
