#include "gpu/executable.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <vector>

#include "gpu/fake_accelerator.h"
#include "support/graph.h"

namespace headrace::test {
namespace {

using gpu::Base;
using gpu::MemoryRef;
using testing::ElementsAre;

constexpr int64_t kRowsOfLargeVariant = 100;

struct FakeVariant {
  bool is_large;

  std::string name() const { return is_large ? "large" : "small"; }
  bool operator==(const FakeVariant&) const = default;
};

/// One kernel with a block for each row. It is handed the step's operands and the number of rows.
class FakeGenerator final : public gpu::Generator {
 public:
  explicit FakeGenerator(const ir::Step& step) : step_(step) {}

  gpu::Variant default_variant() const override { return FakeVariant{false}; }

  gpu::Variant choose_variant(const plan::PlannedStep& planned) const override {
    return FakeVariant{planned.core_shape.front() >= kRowsOfLargeVariant};
  }

  std::vector<gpu::Recipe> generate(const gpu::Variant& variant, bool wide_index) const override {
    gpu::Recipe recipe;
    recipe.wide_index = wide_index;
    recipe.threads = variant.get<FakeVariant>().is_large ? 1 : 0;
    recipe.blocks = step_.core.dim(0);
    recipe.sizes = {step_.core.dim(0)};
    for (const ir::Operand& operand : step_.operands)
      recipe.pointers.push_back({.kind = MemoryRef::Kind::buffer, .buffer = operand.buffer});
    return {recipe};
  }

 private:
  const ir::Step& step_;
};

struct FakeToolchain final : gpu::Toolchain {
  std::unique_ptr<gpu::Generator> generator_for(const ir::Step& step) const override {
    return std::make_unique<FakeGenerator>(step);
  }
  gpu::CodeHandle load(const gpu::Recipe& recipe) const override {
    ++loads;
    if (recipe.wide_index) ++wide_loads;
    return {gpu::CodeHandle(), &code.at(recipe.threads)};
  }

  mutable std::atomic<int> loads = 0;
  mutable std::atomic<int> wide_loads = 0;
  mutable std::array<int, 2> code{};
};

class GpuMatMul : public testing::Test {
 protected:
  std::unique_ptr<gpu::Sequence> prepare(int64_t rows) const {
    auto prepared = executable.prepare(plan::make_plan(program, Sizes{rows}));
    return std::unique_ptr<gpu::Sequence>(dynamic_cast<gpu::Sequence*>(prepared.release()));
  }

  static constexpr size_t kWeightBytes = sizeof(float) * 16 * 8;

  Graph graph{{4}};
  ir::Program program = graph.compile({ir::matmul(graph.input(DType::f32, {graph.size(0), 16}),
                                                  graph.weight(DType::f32, {16, 8}))});
  FakeAccelerator device;
  FakeToolchain toolchain;
  gpu::ModelResources model{device, 0, nullptr};
  gpu::GpuExecutable executable{program, model, toolchain, {}};
};

TEST_F(GpuMatMul, WeightsAreUploadedAtOnceAndOnlyOnce) {
  EXPECT_EQ(model.heap->usage().weights, kWeightBytes);
  prepare(4);
  const gpu::GpuExecutable another(program, model, toolchain, {});
  EXPECT_EQ(device.allocations, 1);
}

TEST_F(GpuMatMul, AVariantIsLoadedWhenFirstChosen) {
  EXPECT_EQ(toolchain.loads, 0);
  const auto small = prepare(4);
  const auto also_small = prepare(5);
  EXPECT_EQ(toolchain.loads, 1);
  const auto large = prepare(kRowsOfLargeVariant);
  EXPECT_EQ(toolchain.loads, 2);

  EXPECT_NE(small->identity, also_small->identity);
  EXPECT_EQ(small->kernels, also_small->kernels);
  EXPECT_NE(small->kernels, large->kernels);
}

TEST_F(GpuMatMul, IndicesAreWideForHugeTensorsOrOnRequest) {
  prepare(1 << 20);
  EXPECT_EQ(toolchain.wide_loads, 0);
  prepare(1 << 27);
  EXPECT_EQ(toolchain.wide_loads, 1);
  const gpu::GpuExecutable forced(program, model, toolchain, {}, {.wide_index = true});
  forced.prepare(plan::make_plan(program, Sizes{4}));
  EXPECT_EQ(toolchain.wide_loads, 2);
}

TEST_F(GpuMatMul, ALaunchsWordsHoldTheCallsAddressesAndSizes) {
  constexpr int64_t kInputAddress = 0x1000;
  std::vector<gpu::Address> bases(Base::input(1));
  bases[Base::input(0)] = kInputAddress;
  const auto sequence = prepare(7);
  std::vector<int64_t> words;
  sequence->fill(0, bases, words);

  EXPECT_EQ(sequence->launches.at(0).blocks, 7);
  // The two operands, the rows, the first site's number and the launch's own.
  EXPECT_THAT(words, ElementsAre(kInputAddress, testing::Ne(0), 7, 1, 0));
}

}  // namespace
}  // namespace headrace::test
