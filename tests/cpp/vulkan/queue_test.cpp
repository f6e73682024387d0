// The queue and what lies under it, with a kernel written by hand.
#include <numeric>

#include "support/vulkan.h"
#include "vulkan/availability.h"
#include "vulkan/jit/pipelines.h"
#include "vulkan/on_vulkan.h"

namespace headrace::test {
namespace {

using gpu::Base;
using Numbers = std::vector<int32_t>;

// A workgroup adds 1 to one element, and reports a negative one as a bad index.
constexpr const char* kIncrement = R"(#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
layout(local_size_x = 1) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Numbers { int at[]; };
layout(buffer_reference) buffer Status { uint site; int64_t index; };
layout(binding = 0) uniform Words { Numbers x; Numbers y; Status status; int64_t n, site; };
void main() {
  const uint i = gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x;
  if (i >= n) return;
  if (x.at[i] < 0 && atomicCompSwap(status.site, 0, uint(site)) == 0) status.index = x.at[i];
  y.at[i] = x.at[i] + 1;
})";

Numbers counting(int64_t count, int32_t first) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

Tensor tensor_of(const Numbers& numbers) { return vector_of<int32_t>(DType::i32, numbers); }

Numbers numbers_of(const Tensor& tensor) {
  const Tensor host = copy_to(tensor, Device::cpu());
  return {host.elements<int32_t>().begin(), host.elements<int32_t>().end()};
}

class VulkanQueue : public OnVulkan {
 protected:
  void SetUp() override {
    OnVulkan::SetUp();
    if (IsSkipped()) return;
    backend = vulkan::make_backend(vulkan_options());
    const vulkan::Gpu& gpu = vulkan::usable_gpu(0);
    const gpu::KernelStore store(make_pipeline_compiler(gpu.logical()), gpu.device(), "");
    gpu::Recipe recipe;
    recipe.name = "increment";
    recipe.source = kIncrement;
    recipe.threads = 1;
    first_.code = later_.code = store.load(recipe);
    first_.words = {
        {.base = Base::input(0)}, {.base = Base::output(0)}, {.base = Base::kStatus}, {.size = 1}};
    later_.words = first_.words;
    later_.words[0].base = Base::output(0);
  }

  /// Adds `launches` to each of `count` elements.
  std::unique_ptr<gpu::Sequence> adding(int launches, int64_t count) {
    auto sequence = std::make_unique<gpu::Sequence>();
    sequence->sizes = {0, count};
    for (int i = 0; i < launches; ++i) {
      sequence->launches.push_back({i == 0 ? &first_ : &later_, static_cast<unsigned>(count), 1});
      sequence->positions.push_back({i, i - 1, {}});
    }
    sequence->step_count = launches;
    sequence->sites = std::make_shared<gpu::PlannedSites>(1, gpu::PlannedSite{"Increment", 7});
    sequence->inputs_read = {0};
    sequence->identity = key_of(launches, count);
    sequence->kernels = key_of(launches);
    return sequence;
  }

  Numbers run(const gpu::Sequence& sequence, const Tensor& x,
              const plan::QueueOptions& options = {}) {
    const Tensor y(x.dtype(), x.shape());
    const auto queue = backend->open_queue(options);
    queue->run(sequence, {&x, 1}, {&y, 1});
    queue->wait();
    return numbers_of(y);
  }

  std::unique_ptr<plan::Backend> backend;

 private:
  gpu::Kernel first_, later_;
};

TEST_F(VulkanQueue, ReplaysWithOtherTensorsAndSizes) {
  for (const int count : {5, 5, 9, 5, 70'000}) {
    const Tensor x = tensor_of(counting(count, count));
    EXPECT_EQ(run(*adding(3, count), x), counting(count, count + 3));
    EXPECT_EQ(run(*adding(3, count), copy_to(x, kVulkan)), counting(count, count + 3));
  }
}

TEST_F(VulkanQueue, OutgrowsItsWordsAndItsRecordings) {
  for (int launches = 1; launches < 140; ++launches)
    ASSERT_EQ(run(*adding(launches, 2), tensor_of({0, 1})), counting(2, launches));
  EXPECT_EQ(run(*adding(5000, 2), tensor_of({0, 1})), counting(2, 5000));
  EXPECT_EQ(run(*adding(139, 2), tensor_of({0, 1})), counting(2, 139));
}

TEST_F(VulkanQueue, RunsALongLoopWithoutWaiting) {
  const auto sequence = adding(1, 4);
  const auto queue = backend->open_queue({.waits = false});
  Tensor x = tensor_of(counting(4, 0));
  for (int i = 0; i < 300; ++i) {
    const Tensor y = queue->allocate(DType::i32, {4});
    queue->run(*sequence, {&x, 1}, {&y, 1});
    x = y;
  }
  const auto completion = queue->detach({});
  EXPECT_EQ(numbers_of(x), counting(4, 300));
  EXPECT_TRUE(completion->is_done());
  EXPECT_LT(backend->memory().outputs, 4096U);
}

TEST_F(VulkanQueue, CopiesMoreThanItsStagingHolds) {
  const Numbers numbers = counting(5'000'003, 11);
  const Tensor on_gpu = copy_to(tensor_of(numbers), kVulkan);
  EXPECT_TRUE(numbers_of(copy_to(on_gpu, kVulkan)) == numbers);
}

TEST_F(VulkanQueue, TakesTensorsThatAreNotAlignedOrThatOverlap) {
  const Tensor whole = copy_to(tensor_of(counting(12, 0)), kVulkan);
  const auto part = [&](int first) {
    return Tensor(DType::i32, {5}, static_cast<int32_t*>(whole.data()) + first, whole.device());
  };
  const Tensor x = part(1), y = part(7);
  const auto queue = backend->open_queue({});
  queue->run(*adding(2, 5), {&x, 1}, {&y, 1});
  queue->wait();
  copy(part(0), part(1));
  EXPECT_EQ(numbers_of(whole), (Numbers{0, 0, 1, 2, 3, 4, 6, 3, 4, 5, 6, 7}));
}

TEST_F(VulkanQueue, RefusesMemoryThatIsNotTheDevices) {
  Numbers numbers(4);
  const Tensor stray(DType::i32, {4}, numbers.data(), kVulkan);
  EXPECT_THAT([&] { run(*adding(1, 4), stray); },
              fails_with(ErrorKind::invalid_argument, "are not memory of that device"));
  EXPECT_THAT([&] { numbers_of(stray); },
              fails_with(ErrorKind::invalid_argument, "are not memory of that device"));
}

TEST_F(VulkanQueue, ReportsABadIndexToWhoeverWaits) {
  const auto sequence = adding(1, 2);
  const Tensor bad = tensor_of({0, -9});
  const auto is_reported = fails_with(ErrorKind::invalid_argument, "Increment: index -9 is out");
  EXPECT_THAT([&] { run(*sequence, bad); }, is_reported);

  auto queue = backend->open_queue({.waits = false});
  const Tensor y = queue->allocate(DType::i32, {2});
  queue->run(*sequence, {&bad, 1}, {&y, 1});
  const auto completion = queue->detach({});
  queue.reset();
  EXPECT_EQ(run(*sequence, tensor_of({0, 1})), counting(2, 1));
  EXPECT_THAT([&] { completion->wait(); }, is_reported);
}

TEST_F(VulkanQueue, StopsBetweenSlicesWhenCancelled) {
  const auto sequence = adding(20, 2);
  for (size_t end = 1; end <= 20; ++end) sequence->slice_ends.push_back(end);
  int checks = 0;
  const std::function<bool()> is_cancelled = [&] { return ++checks == 3; };
  const plan::QueueOptions options{.cancellation = plan::Cancellation(is_cancelled)};
  EXPECT_THAT([&] { run(*sequence, tensor_of({0, 1}), options); },
              fails_with(ErrorKind::cancelled, "cancelled"));
  EXPECT_EQ(run(*sequence, tensor_of({0, 1}), options), counting(2, 20));
}

// The validation layers cannot follow addresses, and lavapipe runs one kernel at a time.
TEST_F(VulkanQueue, PutsABarrierBeforeEachLaunchThatFollowsOneSinceTheLast) {
  const auto sequence = adding(6, 1);
  sequence->positions = {{0, -1, {}}, {1, -1, {}},  {2, 0, {}},
                         {3, 1, {0}}, {4, -1, {3}}, {5, 2, {}}};
  sequence->kernels = key_of("lanes");
  static std::string commands;
  commands.clear();
  auto& functions = const_cast<vulkan::Api&>(vulkan::api());  // NOLINT(*-pro-type-const-cast)
  static const vulkan::Api real = functions;
  functions.vkCmdDispatch = [](auto... /*arguments*/) { commands += 'd'; };
  functions.vkCmdPipelineBarrier = [](auto... arguments) {
    commands += '|';
    real.vkCmdPipelineBarrier(arguments...);
  };
  run(*sequence, tensor_of({0}));
  functions = real;
  EXPECT_THAT(commands, testing::StartsWith("dd|dd|dd|"));
}

TEST_F(VulkanQueue, TimesEachStep) {
  const Tensor x = tensor_of(counting(20'000, 0)), y(DType::i32, x.shape());
  const auto times = backend->open_queue({})->run_timed(*adding(2, 20'000), {&x, 1}, {&y, 1});
  EXPECT_EQ(numbers_of(y), counting(20'000, 2));
  ASSERT_EQ(times.size(), 2U);
  EXPECT_GT(times[1].duration, 0);
  EXPECT_DOUBLE_EQ(times[1].start, times[0].duration);
}

}  // namespace
}  // namespace headrace::test
