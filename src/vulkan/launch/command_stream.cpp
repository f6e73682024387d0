#include "vulkan/launch/command_stream.h"

#include <algorithm>
#include <utility>

#include "base/memory.h"

namespace headrace::vulkan {
namespace {

constexpr size_t kStagingBytes = gpu::HostBundle::kSliceBytes;

}  // namespace

CommandStream::CommandStream(const LogicalDevice& device, DeviceQueue& queue,
                             Allocator& host_memory)
    : queue_(queue), host_memory_(host_memory), pool_(device) {}

CommandStream::~CommandStream() {
  clean_up([this] { queue_.wait(latest_); });
}

void CommandStream::upload(Region target, const gpu::HostBundle& source) {
  for (size_t begin = 0; begin < source.bytes();) {
    const Slice slice = take_staging(source.bytes() - begin);
    source.pack(begin, slice.bytes);
    copy(target + begin, slice.region, slice.bytes.size());
    begin += slice.bytes.size();
  }
}

void CommandStream::download(gpu::HostBundle target, Region source) {
  const auto bundle = std::make_shared<const gpu::HostBundle>(std::move(target));
  for (size_t begin = 0; begin < bundle->bytes();) {
    const Slice slice = take_staging(bundle->bytes() - begin);
    copy(slice.region, source + begin, slice.bytes.size());
    frame().deliveries.push_back({bundle, begin, slice.bytes});
    begin += slice.bytes.size();
  }
}

CommandStream::Slice CommandStream::take_staging(size_t most_bytes) {
  if (frame().staged_bytes == kStagingBytes) submit();
  Frame& current = frame();
  if (!current.staging) current.staging = host_memory_.allocate(kStagingBytes);
  const size_t offset = current.staged_bytes;
  const size_t bytes = std::min(most_bytes, kStagingBytes - offset);
  current.staged_bytes += round_up(bytes, Allocator::kAlignment);
  return {current.staging->region + offset, {current.staging->host + offset, bytes}};
}

void CommandStream::copy(Region target, Region source, size_t bytes) {
  if (copies_ == VK_NULL_HANDLE) {
    Frame& current = frame();
    if (current.used_for_copies == current.for_copies.size())
      current.for_copies.push_back(pool_.allocate());
    VkCommandBuffer commands = current.for_copies[current.used_for_copies++].get();
    begin_commands(commands, Submissions::one);
    copies_ = commands;
  }
  const VkBufferCopy range{.srcOffset = source.offset, .dstOffset = target.offset, .size = bytes};
  api().vkCmdCopyBuffer(copies_, source.buffer, target.buffer, 1, &range);
}

void CommandStream::barrier() {
  if (copies_ != VK_NULL_HANDLE) full_barrier(copies_);
}

void CommandStream::close_copies() {
  if (copies_ == VK_NULL_HANDLE) return;
  end_commands(copies_);
  frame().submitted.push_back(std::exchange(copies_, VK_NULL_HANDLE));
}

void CommandStream::execute(VkCommandBuffer commands) {
  close_copies();
  frame().submitted.push_back(commands);
}

void CommandStream::send() {
  close_copies();
  if (frame().submitted.empty()) return;
  latest_ = queue_.submit(frame().submitted);
  frame().ticket = latest_;
  current_ = (current_ + 1) % frames_.size();
}

Ticket CommandStream::submit() {
  send();
  recycle(frame());
  return latest_;
}

// In the order of their submission, so that a large download is written while its end still comes.
void CommandStream::finish() {
  send();
  for (size_t i = 0; i < frames_.size(); ++i) recycle(frames_.at((current_ + i) % frames_.size()));
  current_ = 0;  // A stream that only runs short calls needs no other frame's memory.
}

void CommandStream::recycle(Frame& frame) {
  if (frame.ticket == 0) return;
  queue_.wait(frame.ticket);
  for (const auto& [target, begin, staged] : frame.deliveries) target->unpack(begin, staged);
  frame.deliveries.clear();
  frame.submitted.clear();
  frame.used_for_copies = 0;
  frame.staged_bytes = 0;
  frame.ticket = 0;
}

bool CommandStream::has_undelivered() const {
  return std::ranges::any_of(frames_, [](const Frame& frame) { return !frame.deliveries.empty(); });
}

}  // namespace headrace::vulkan
