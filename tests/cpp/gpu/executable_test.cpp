#include "gpu/executable.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <future>
#include <vector>

#include "base/elements.h"
#include "base/memory.h"
#include "gpu/fake_accelerator.h"
#include "ir/reference.h"
#include "ir/storage.h"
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

  std::vector<gpu::Variant> candidates(const plan::PlannedStep& planned) const override {
    if (planned.core_shape.front() >= kRowsOfLargeVariant) return {FakeVariant{true}};
    return {FakeVariant{true}, FakeVariant{false}};
  }

  bool inlines_producers(const gpu::Variant& variant) const override {
    return !variant.get<FakeVariant>().is_large;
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
  std::shared_ptr<gpu::Compilation> compilation_for(const gpu::Recipe& /*recipe*/) const override {
    return compilation;
  }
  gpu::CodeHandle load(const gpu::Recipe& recipe) const override {
    ++loads;
    if (recipe.wide_index) ++wide_loads;
    return {gpu::CodeHandle(), &code.at(recipe.threads)};
  }

  std::shared_ptr<gpu::Compilation> compilation;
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

TEST(GpuWeights, LeaveTheHostAndComeBackWhenNeeded) {
  FakeAccelerator device;
  Graph graph({4});
  const Tensor elements = from_reals(DType::f32, {64, 64}, std::vector<double>(4096, 1.5));
  auto owner = std::make_shared<Tensor>(cloned(elements));
  const std::weak_ptr<Tensor> host_copy = owner;
  const ir::Value weights =
      ir::stored({DType::f32, {64, 64}, owner->data(), Device::cpu(), owner}, key_of(1), true);
  owner.reset();
  const ir::Program program =
      graph.compile({ir::matmul(graph.input(DType::f32, {graph.size(0), 64}), weights)});
  const FakeToolchain toolchain;
  const gpu::ModelResources model{device, 0, nullptr};
  EXPECT_FALSE(host_copy.expired());

  const gpu::GpuExecutable executable(program, model, toolchain, {});
  EXPECT_TRUE(host_copy.expired());
  EXPECT_EQ(to_reals(ir::evaluate(weights)), to_reals(elements));
}

/// A norm and the matmul that reads it, with a compiler that ends when it is told to.
class StandBys : public testing::Test {
 protected:
  StandBys() {
    toolchain.compilation =
        std::make_shared<gpu::Compilation>([signal = may_end.get_future().share()] {
          signal.wait();
          return std::string();
        });
  }

  void finish_compiling() {
    may_end.set_value();
    toolchain.compilation->code();
  }

  std::unique_ptr<plan::Prepared> call_with(int64_t rows) const {
    return executable.prepare_with_stand_bys(plan::make_plan(program, Sizes{rows}));
  }

  /// For each launch, whether it is of the large variant.
  static std::vector<bool> launches_of(const plan::Prepared& prepared) {
    std::vector<bool> are_large;
    for (const auto& launch : dynamic_cast<const gpu::Sequence&>(prepared).launches)
      are_large.push_back(launch.kernel->threads == 1);
    return are_large;
  }

  Graph graph{{4}};
  ir::Program program = graph.compile(
      {ir::matmul(
          ir::normalize(ir::NormKind::rms, graph.input(DType::f32, {graph.size(0), 16}), 1, 1e-5),
          graph.weight(DType::f32, {16, 8}))},
      {.inlines_producers = true});
  FakeAccelerator device;
  std::promise<void> may_end;
  FakeToolchain toolchain;
  gpu::ModelResources model{device, 0, nullptr};
  gpu::GpuExecutable executable{program, model, toolchain, {}};
};

TEST_F(StandBys, ServeUntilTheChosenKernelsAreCompiled) {
  executable.prepare(plan::make_plan(program, Sizes{kRowsOfLargeVariant}));
  const auto early = call_with(4);
  EXPECT_THAT(launches_of(*early), ElementsAre(true, true));
  EXPECT_FALSE(early->can_be_bettered(plan::Haste::stand_by));
  EXPECT_TRUE(early->can_be_bettered(plan::Haste::none));

  finish_compiling();
  EXPECT_TRUE(early->can_be_bettered(plan::Haste::stand_by));
  const auto late = call_with(4);
  EXPECT_THAT(launches_of(*late), ElementsAre(false));  // It inlines the norm.
  EXPECT_FALSE(late->can_be_bettered(plan::Haste::none));
}

TEST_F(StandBys, AreNotUsedAtSizesThatTheyAreWrongFor) {
  EXPECT_THAT(launches_of(*call_with(4)), ElementsAre(false));
  EXPECT_THAT(launches_of(*call_with(kRowsOfLargeVariant)), ElementsAre(true, true));
  call_with(int64_t{1} << 27);
  EXPECT_EQ(toolchain.wide_loads, 2);
}

TEST_F(StandBys, AreNotUsedIfACacheHasTheChosenKernels) {
  toolchain.compilation = nullptr;
  call_with(kRowsOfLargeVariant);
  EXPECT_THAT(launches_of(*call_with(4)), ElementsAre(false));
}

}  // namespace
}  // namespace headrace::test
