// Tensors of more than 2^31 elements, whose offsets overflow a 32-bit index.
//
// An input is a small batch, repeated on the device. The output must then repeat the reference's
// for that batch. A batch has a prime number of entries, so an offset that wraps meets other data.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <functional>

#include "base/elements.h"
#include "base/memory.h"
#include "base/text.h"
#include "cuda/backend_options.h"
#include "cuda/caller.h"
#include "cuda/codegen/generator.h"
#include "cuda/target.h"
#include "headrace/system.h"
#include "ir/reference.h"
#include "support/layers.h"
#include "support/runner.h"

namespace headrace::test {
namespace {

using ir::ReduceOp;
using ir::Value;
using enum DType;

constexpr int64_t kBatch = 61;
constexpr int64_t kIndexLimit = int64_t{1} << 31;
constexpr int64_t kHugeElements = kIndexLimit + kIndexLimit / 64;
constexpr size_t kMostBytes = 20'000'000'000;

/// Axis 0 of each input and of the output is `size(0)`.
struct HugeCase {
  std::string name;
  std::string kernel;  ///< What it is meant to run, on Hopper.
  Rounding rounding;
  std::function<Value(Graph&)> build;
  int as_compute_capability = 0;
};

Value rows(Graph& g, DType dtype = f16) { return g.input(dtype, {g.size(0), 64}); }
Value images(Graph& g) { return g.input(f16, {g.size(0), 8, 8, 32}); }
Value dense_layer(Graph& g) { return linear(g, rows(g), 64); }
Value conv_layer(Graph& g) { return convolution(g, images(g), 32, {.pad = 1}); }

std::vector<HugeCase> huge_cases() {
  constexpr int kTuring = 75;
  return {
      {"map", "map", Rounding::per_element,
       [](Graph& g) { return relu(rows(g) + g.weight(f16, {64})); }},
      {"reduce_along", "reduce_along", Rounding::none,
       [](Graph& g) { return reduce(ReduceOp::maximum, rows(g), {1}); }},
      {"reduce_across", "reduce_across", Rounding::none,
       [](Graph& g) { return reduce(ReduceOp::maximum, images(g), {1, 2}); }},
      {"norm", "normalize", Rounding::summed, [](Graph& g) { return softmax(rows(g)); }},
      {"matmul", "wgmma_matmul", Rounding::products, dense_layer},
      {"matmul_for_turing", "mma_matmul", Rounding::products, dense_layer, kTuring},
      {"conv", "wgmma_matmul", Rounding::products, conv_layer},
      {"conv_for_turing", "mma_matmul", Rounding::products, conv_layer, kTuring},
      {"pool", "channelwise", Rounding::none,
       [](Graph& g) {
         const Value x = images(g);
         const Sliding sliding{.pad = 1};
         return pool(ReduceOp::maximum, x, sliding.window(x), sliding.positions(x));
       }},
      {"concat", "concat", Rounding::none,
       [](Graph& g) { return ir::concat({rows(g, i8), rows(g, i8)}, 1); }},
      // Each part's producer writes its slice.
      {"strided_output", "map", Rounding::none,
       [](Graph& g) {
         const Value x = rows(g, i8);
         return ir::concat({x + x, -x}, 1);
       }},
      // Negative indices reach the far end.
      {"gather", "map", Rounding::none,
       [](Graph& g) {
         const Value table = rows(g, i8);
         return take(table, g.input(i64, {g.size(0)}, Fill::index(-kBatch, kBatch)), 0);
       }},
      {"scan", "scan_by_warp", Rounding::none,
       [](Graph& g) { return scan(ReduceOp::sum, rows(g, i8), 1); }},
  };
}

/// Repeat number `first` of a batch, and the `count - 1` after it.
Tensor repeats_of(const Tensor& whole, const Tensor& batch, int64_t first, int64_t count = 1) {
  Sizes shape = batch.shape();
  shape.front() *= count;
  return {whole.dtype(), shape, static_cast<char*>(whole.data()) + first * batch.byte_count(),
          whole.device()};
}

/// A case whose batch is repeated until its first input has `elements`.
class RepeatedRun {
 public:
  RepeatedRun(const std::function<Value(Graph&)>& build, const ir::Target& target, int64_t elements)
      : output_(build(graph_)),
        program_(graph_.compile({output_}, target)),
        batches_(graph_.draw_inputs({kBatch}, /*seed=*/1)),
        expected_(ir::evaluate(Values{output_}, batches_, Sizes{kBatch}).front()),
        repeats_(ceil_div(elements, batches_.front().element_count())),
        plan_(plan::make_plan(program_, Sizes{kBatch * repeats_})) {}

  int64_t repeats() const { return repeats_; }
  const Tensor& expected_of_one_batch() const { return expected_; }

  size_t device_bytes() const {
    size_t bytes = count_elements(output_shape()) * size_of(output_.dtype()) + plan_.arena_bytes;
    for (const Tensor& batch : batches_) bytes += repeats_ * batch.byte_count();
    return bytes;
  }

  std::vector<std::string> kernels_on(const gpu::Architecture& architecture) const {
    std::vector<std::string> names;
    for (const plan::PlannedStep& planned : plan_.steps) {
      const auto generator = cuda::make_generator(program_.steps[planned.step], {architecture});
      for (const gpu::Recipe& recipe :
           generator->generate(generator->choose_variant(planned), /*wide_index=*/true))
        names.push_back(recipe.name);
    }
    return names;
  }

  Tensor run(plan::Backend& backend, Device device) const {
    std::vector<Tensor> inputs;
    for (const Tensor& batch : batches_) {
      Sizes shape = batch.shape();
      shape.front() *= repeats_;
      inputs.push_back(filled_with(batch, allocate(device, batch.dtype(), shape)));
    }
    // Reused memory might already hold the right result.
    const Tensor poison(expected_.dtype(), expected_.shape());
    std::memset(poison.data(), 0x7b, poison.byte_count());
    const std::vector outputs{
        filled_with(poison, allocate(device, output_.dtype(), output_shape()))};

    const auto executable = backend.compile(program_);
    const auto prepared = executable->prepare(plan_);
    const auto queue = backend.open_queue({});
    queue->run(*prepared, inputs, outputs);
    queue->wait();
    return outputs.front();
  }

  /// At both ends, in between, and where the input's and the output's offsets pass 2^31.
  void expect_repeats_in(const Tensor& output, Rounding rounding) const {
    const int64_t last = repeats_ - 1;
    for (const int64_t wanted :
         {int64_t{0}, last / 2, last, kIndexLimit / batches_.front().element_count(),
          kIndexLimit / expected_.element_count()}) {
      const int64_t repeat = std::min(wanted, last);
      const Tensor actual = copy_to(repeats_of(output, expected_, repeat), Device::cpu());
      EXPECT_EQ(mismatches(actual, expected_, {rounding}), "")
          << "in repeat " << repeat << " of " << repeats_;
    }
  }

 private:
  Sizes output_shape() const { return evaluate(output_.shape(), plan_.symbols); }

  // Each copy doubles what is filled.
  static Tensor filled_with(const Tensor& batch, Tensor whole) {
    const int64_t repeats = whole.element_count() / batch.element_count();
    copy(batch, repeats_of(whole, batch, 0));
    for (int64_t filled = 1; filled < repeats; filled *= 2) {
      const int64_t count = std::min(filled, repeats - filled);
      copy(repeats_of(whole, batch, 0, count), repeats_of(whole, batch, filled, count));
    }
    return whole;
  }

  Graph graph_{{kBatch}};
  Value output_;
  ir::Program program_;
  std::vector<Tensor> batches_;
  Tensor expected_;
  int64_t repeats_;
  plan::Plan plan_;
};

/// Why the GPU cannot hold the run; empty if it can.
std::string lack_of_memory(const RepeatedRun& run) {
  constexpr size_t kSpareBytes = size_t{1} << 30;
  const size_t needed = run.device_bytes() + kSpareBytes;
  if (needed <= free_gpu_bytes()) return "";
  return text("it needs {} GB of free GPU memory", ceil_div(needed, 1'000'000'000));
}

class HugeTensors : public OnGpu, public testing::WithParamInterface<size_t> {};

TEST_P(HugeTensors, MatchTheReferenceAtBothEnds) {
  const HugeCase tested = huge_cases()[GetParam()];
  const RepeatedRun run(tested.build, cuda::kTarget, kHugeElements);
  if (const std::string why = lack_of_memory(run); !why.empty()) GTEST_SKIP() << why;
  const auto backend = cuda::make_backend({.as_compute_capability = tested.as_compute_capability});
  run.expect_repeats_in(run.run(*backend, kGpu), tested.rounding);
}

INSTANTIATE_TEST_SUITE_P(Cuda, HugeTensors, testing::Range(size_t{0}, huge_cases().size()),
                         [](const auto& test) { return huge_cases()[test.param].name; });

using HugeTensorsInOneRow = OnGpu;

TEST_F(HugeTensorsInOneRow, AreSummedWhole) {
  const auto total = [](Graph& g) {
    const Value x = g.input(i8, {g.size(0), 64}, Fill::index(1, 100));
    return reduce(ReduceOp::sum, cast(x, i64), {0, 1});
  };
  const RepeatedRun run(total, cuda::kTarget, kHugeElements);
  if (const std::string why = lack_of_memory(run); !why.empty()) GTEST_SKIP() << why;
  const auto backend = cuda::make_backend(cuda::BackendOptions{});
  EXPECT_EQ(to_integers(copy_to(run.run(*backend, kGpu), Device::cpu())).at(0),
            run.repeats() * to_integers(run.expected_of_one_batch()).at(0));
}

// These need no GPU, and notice when a case no longer tests what it should.

TEST(HugeCases, ReachTheirKernelsAndFitInTwentyGigabytes) {
  for (const HugeCase& tested : huge_cases()) {
    SCOPED_TRACE(tested.name);
    gpu::Architecture architecture{90, 132, 227 << 10};
    if (tested.as_compute_capability != 0)
      architecture.compute_capability = tested.as_compute_capability;
    const RepeatedRun run(tested.build, cuda::kTarget, kHugeElements);
    EXPECT_THAT(run.kernels_on(architecture), testing::Contains("headrace_" + tested.kernel));
    EXPECT_LE(run.device_bytes(), kMostBytes);
  }
}

TEST(HugeCases, RepeatOnTheCpu) {
  constexpr int64_t kSmallElements = 300'000;
  const auto backend = cpu::make_backend(make_thread_pool(1));
  for (const HugeCase& tested : huge_cases()) {
    SCOPED_TRACE(tested.name);
    const RepeatedRun run(tested.build, cpu::kTarget, kSmallElements);
    run.expect_repeats_in(run.run(*backend, Device::cpu()), tested.rounding);
  }
}

}  // namespace
}  // namespace headrace::test
