#include <gtest/gtest.h>

#include <memory>
#include <vector>

#include "ir/quantized.h"
#include "ir/reference.h"
#include "support/layers.h"
#include "support/runner.h"

namespace headrace::test {
namespace {

using ir::Value;
using enum DType;

class CpuWeights : public testing::Test {
 protected:
  Value weight(DType dtype, const Sizes& shape, const Fill& fill = {}) {
    const auto seed = std::ssize(watched_);
    const auto owner = std::make_shared<Tensor>(random_tensor(dtype, shape, seed, fill));
    const Value value = ir::weight({dtype, shape, owner->data(), Device::cpu(), owner}, seed);
    watched_.push_back({value, owner, random_tensor(dtype, shape, seed, fill)});
    return value;
  }

  Value rows(DType dtype, int64_t k_size, const Fill& fill = {}) {
    return graph.input(dtype, {graph.size(0), k_size}, fill);
  }

  /// Each weight must be gone, and yet come back as it was, even after its back end.
  void expect_replaced_by(const Values& outputs) {
    EXPECT_EQ(Runner(BackendKind::cpu, graph, outputs).check({5}, Rounding::products), "");
    for (const auto& [value, source, elements] : watched_) {
      EXPECT_TRUE(source.expired()) << to_string(value.shape());
      EXPECT_EQ(mismatches(ir::evaluate(value), elements, {}), "");
    }
  }

  Graph graph{{5}};

 private:
  struct Watched {
    Value value;
    std::weak_ptr<Tensor> source;
    Tensor elements;
  };

  std::vector<Watched> watched_;
};

TEST_F(CpuWeights, PanelsReplaceTheirMatrix) {
  Values outputs;
  for (const DType dtype : {f32, f16, bf16}) {
    outputs.push_back(matmul(rows(dtype, 37), weight(dtype, {37, 70})));
    outputs.push_back(matmul(rows(dtype, 37), permute(weight(dtype, {71, 37}), {1, 0})));
  }
  outputs.push_back(matmul(rows(f32, 37), cast(weight(f16, {37, 72}), f32)));
  outputs.push_back(matmul(rows(f32, 600), weight(f32, {600, 500})));
  expect_replaced_by(outputs);
}

TEST_F(CpuWeights, OneMergedMatrixReplacesEachOfItsParts) {
  const Value x = rows(f32, 40);
  const Value y = ir::concat(
      {matmul(x, weight(f32, {40, 33})), matmul(x, permute(weight(f32, {50, 40}), {1, 0}))}, 1);
  ASSERT_EQ(graph.compile({y}).steps.size(), 1);
  expect_replaced_by({y});
}

TEST_F(CpuWeights, PartsThatFillWholePanelsArePackedInTurn) {
  const Value x = rows(f32, 41);
  expect_replaced_by(
      {ir::concat(
           {matmul(x, weight(f32, {41, 128})), matmul(x, permute(weight(f32, {64, 41}), {1, 0}))},
           1),
       matmul(rows(f32, 43),
              permute(ir::concat({weight(f32, {64, 43}), weight(f32, {192, 43})}, 0), {1, 0}))});
}

TEST_F(CpuWeights, PanelsReplaceFiltersInGroups) {
  const Sliding sliding{.stride = 2};
  const Value x = graph.input(f32, {graph.size(0), 7, 7, 24});
  const Value filters = permute(weight(f32, {20, 12, 3, 3}), {0, 2, 3, 1});
  expect_replaced_by({conv(x, filters, sliding.window(x), 2, sliding.positions(x))});
}

TEST_F(CpuWeights, LargeFiltersOnATinyImageAreNotEnlarged) {
  const Sliding sliding;
  const Value x = graph.input(f32, {graph.size(0), 3, 3, 344});
  const Value filters = weight(f32, {344, 3, 3, 344});
  expect_replaced_by({conv(x, filters, sliding.window(x), 1, sliding.positions(x))});
}

TEST_F(CpuWeights, FiltersOnAFewPixelsAreNotEnlarged) {
  const Sliding sliding{.pad = 1};
  const Value x = graph.input(u8, {1, 2, 2, 64}, Fill::index(0, 256));
  const Value filters = weight(i8, {64, 3, 3, 64}, Fill::index(-128, 128));
  expect_replaced_by({int8_conv(x, filters, sliding.window(x), 1, sliding.positions(x))});
}

TEST_F(CpuWeights, PanelsReplaceInt8AndUint8) {
  const Fill quantized = Fill::index(0, 256);
  const ir::Centred x{rows(u8, 37, quantized), ir::integer_scalar(3, u8)};
  const Value blocks = ir::block_matmul(
      rows(f32, 64),
      {{4, 32}, weight(u8, {70, 32}, quantized), graph.weight(f32, {70, 2}), ir::scalar(8, f32)});
  expect_replaced_by({ir::integer_matmul(x, {weight(i8, {37, 70}, Fill::index(-128, 128)), {}}),
                      ir::integer_matmul(x, {weight(u8, {37, 71}, quantized), {}}), blocks});
}

TEST_F(CpuWeights, ALaterProgramGetsAnyFormOfThem) {
  const Value table = weight(f32, {70, 37});
  expect_replaced_by({matmul(rows(f32, 37), permute(table, {1, 0}))});
  const Value ids = graph.input(i64, {graph.size(0)}, Fill::index(0, 70));
  expect_replaced_by({take(table, ids, 0), matmul(rows(f32, 70), table)});
}

}  // namespace
}  // namespace headrace::test
