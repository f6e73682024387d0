#include "vulkan/launch/launcher.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"

namespace headrace::vulkan {
namespace {

using gpu::Sequence;

constexpr size_t kMostRecordings = 128;
// Every run submits, so the recording that is dropped for a new one has long been done with.
static_assert(kMostRecordings > CommandStream::kMostPending);

constexpr size_t kFewestWordsBytes = size_t{128} << 10;
constexpr size_t kRangeBytes = LogicalDevice::kWordsRangeBytes;

template <class T>
Key digest_of(const std::vector<T>& items) {
  return digest({reinterpret_cast<const char*>(items.data()), std::span(items).size_bytes()});
}

Key key_of_commands(const Sequence& sequence) {
  std::vector<unsigned> blocks(sequence.launches.size());
  std::ranges::transform(sequence.launches, blocks.begin(), &gpu::KernelLaunch::blocks);
  return key_of(sequence.kernels, digest_of(blocks), sequence.slice_ends);
}

/// Whether the launch follows any from `first` on.
bool depends_on_any(const gpu::LaunchPosition& position, int first) {
  return position.previous >= first ||
         std::ranges::any_of(position.waits, [&](int other) { return other >= first; });
}

}  // namespace

Launcher::Launcher(const Gpu& gpu) : gpu_(gpu), pool_(gpu.logical()), recordings_(kMostRecordings) {
  const LogicalDevice& device = gpu.logical();
  const VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1};
  const VkDescriptorPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                        .maxSets = 1,
                                        .poolSizeCount = 1,
                                        .pPoolSizes = &size};
  descriptor_pool_ = device.make(api().vkCreateDescriptorPool, api().vkDestroyDescriptorPool, pool,
                                 "create a descriptor");
  VkDescriptorSetLayout layout = device.words_layout();
  const VkDescriptorSetAllocateInfo set{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                        .descriptorPool = descriptor_pool_.get(),
                                        .descriptorSetCount = 1,
                                        .pSetLayouts = &layout};
  check(api().vkAllocateDescriptorSets(device.handle(), &set, &descriptors_),
        "create a descriptor");
}

// Each slice is a submission of its own, since a driver resets a device that one keeps for seconds.
// What is submitted cannot be taken back, so a call that may be cancelled stays one slice ahead.
void Launcher::launch(const Sequence& sequence, gpu::Bases bases, CommandStream& stream,
                      const plan::Cancellation& cancellation) {
  if (sequence.launches.empty()) return;
  write_words(sequence, bases, stream);
  const Recording& recording = recording_of(sequence);
  Ticket earlier = 0;
  for (const Owned<VkCommandBuffer>& slice : recording.slices) {
    stream.execute(slice.get());
    if (slice == recording.slices.back()) return;
    const Ticket ticket = stream.submit();
    if (!cancellation.is_possible()) continue;
    gpu_.queue().wait(std::exchange(earlier, ticket));
    cancellation.check();
  }
}

std::vector<plan::StepTime> Launcher::launch_timed(const Sequence& sequence, gpu::Bases bases,
                                                   CommandStream& stream) {
  const LogicalDevice& device = gpu_.logical();
  const uint32_t clock_bits = device.physical().queues.timestampValidBits;
  if (clock_bits == 0) fail(ErrorKind::device, "the GPU has no clock, so it cannot be profiled");
  if (sequence.launches.empty()) return std::vector<plan::StepTime>(sequence.step_count);
  write_words(sequence, bases, stream);

  const Api& vk = api();
  const auto count = static_cast<uint32_t>(sequence.launches.size() + 1);
  const VkQueryPoolCreateInfo info{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                   .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                   .queryCount = count};
  const Owned<VkQueryPool> queries =
      device.make(vk.vkCreateQueryPool, vk.vkDestroyQueryPool, info, "time a run");
  const Owned<VkCommandBuffer> commands = pool_.allocate();
  begin_commands(commands.get(), Submissions::one);
  vk.vkCmdResetQueryPool(commands.get(), queries.get(), 0, count);
  for (uint32_t i = 0; i < count; ++i) {
    vk.vkCmdWriteTimestamp(commands.get(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, queries.get(), i);
    if (i == sequence.launches.size()) break;
    kernel_barrier(commands.get());
    dispatch(commands.get(), sequence, i);
  }
  end_commands(commands.get());
  // Straight to the queue, so that the stream is never left with commands that are gone.
  stream.submit();
  VkCommandBuffer submitted = commands.get();
  gpu_.queue().wait(gpu_.queue().submit({&submitted, 1}));

  std::vector<uint64_t> ticks(count);
  check(vk.vkGetQueryPoolResults(device.handle(), queries.get(), 0, count,
                                 std::span(ticks).size_bytes(), ticks.data(), sizeof(uint64_t),
                                 VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
        "time a run");
  const auto microseconds = [&](uint64_t tick) {
    const uint64_t elapsed = (tick - ticks.front()) & (UINT64_MAX >> (64 - clock_bits));
    return static_cast<double>(elapsed) * device.physical().limits.timestampPeriod / 1e3;
  };
  std::vector<plan::StepTime> steps(sequence.step_count);
  for (size_t i = 0; i < sequence.launches.size(); ++i) {
    const int step = sequence.positions[i].step;
    if (i == 0 || sequence.positions[i - 1].step != step)
      steps[step].start = microseconds(ticks[i]);
    steps[step].duration = microseconds(ticks[i + 1]) - steps[step].start;
  }
  return steps;
}

void Launcher::write_words(const Sequence& sequence, gpu::Bases bases, CommandStream& stream) {
  if (sequence.identity == written_for_ && std::ranges::equal(bases, written_bases_)) return;
  written_for_ = {};
  const size_t alignment = gpu_.logical().physical().limits.minUniformBufferOffsetAlignment;
  const size_t words_per_unit = ceil_div(alignment, sizeof(int64_t));
  offsets_.clear();
  all_words_.clear();
  std::vector<int64_t> words;
  for (size_t i = 0; i < sequence.launches.size(); ++i) {
    sequence.fill(i, bases, words);
    expect(std::span(words).size_bytes() <= kRangeBytes, "words of 16 kB at most");
    offsets_.push_back(static_cast<uint32_t>(std::span(all_words_).size_bytes()));
    all_words_.insert(all_words_.end(), words.begin(), words.end());
    all_words_.resize(round_up(all_words_.size(), words_per_unit));
  }
  reserve_words(offsets_.back() + kRangeBytes, stream);
  const Tensor on_host(DType::i64, {std::ssize(all_words_)}, all_words_.data(), Device::cpu());
  stream.upload(words_->region, gpu::HostBundle(on_host));
  written_bases_.assign(bases.begin(), bases.end());
  written_for_ = sequence.identity;
}

void Launcher::reserve_words(size_t bytes, CommandStream& stream) {
  if (bytes <= words_bytes_) return;
  if (words_) stream.finish();
  recordings_ = LruCache<Recording>(kMostRecordings);  // A new descriptor would invalidate them.
  bytes = std::bit_ceil(std::max(bytes, kFewestWordsBytes));
  words_ = gpu_.device_memory().allocate(bytes);
  words_bytes_ = bytes;
  const VkDescriptorBufferInfo range{words_->region.buffer, words_->region.offset, kRangeBytes};
  const VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                   .dstSet = descriptors_,
                                   .descriptorCount = 1,
                                   .descriptorType = VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC,
                                   .pBufferInfo = &range};
  api().vkUpdateDescriptorSets(gpu_.logical().handle(), 1, &write, 0, nullptr);
}

const Launcher::Recording& Launcher::recording_of(const Sequence& sequence) {
  const Key key = key_of(key_of_commands(sequence), digest_of(offsets_));
  if (const Recording* found = recordings_.find(key)) return *found;
  return recordings_.insert(key, record(sequence));
}

Launcher::Recording Launcher::record(const Sequence& sequence) const {
  std::vector<size_t> ends = sequence.slice_ends;
  if (ends.empty()) ends.push_back(sequence.launches.size());
  Recording recording{.code = sequence.code};
  int next = 0;
  for (const size_t end : ends) {
    VkCommandBuffer commands = recording.slices.emplace_back(pool_.allocate()).get();
    begin_commands(commands, Submissions::many);
    for (int first_after_barrier = next; std::cmp_less(next, end); ++next) {
      if (depends_on_any(sequence.positions[next], first_after_barrier)) {
        kernel_barrier(commands);
        first_after_barrier = next;
      }
      dispatch(commands, sequence, next);
    }
    end_commands(commands);
  }
  return recording;
}

void Launcher::dispatch(VkCommandBuffer commands, const Sequence& sequence, size_t index) const {
  constexpr unsigned kWidestGrid = 65535;  // What every device allows.
  const gpu::KernelLaunch& launch = sequence.launches[index];
  const Api& vk = api();
  vk.vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                       static_cast<VkPipeline>(launch.kernel->code.get()));
  vk.vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                             gpu_.logical().pipeline_layout(), 0, 1, &descriptors_, 1,
                             &offsets_[index]);
  const unsigned width = std::min(launch.blocks, kWidestGrid);
  vk.vkCmdDispatch(commands, width, ceil_div(launch.blocks, width), 1);
}

}  // namespace headrace::vulkan
