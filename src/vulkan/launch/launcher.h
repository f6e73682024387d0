#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/lru_cache.h"
#include "gpu/sequence.h"
#include "vulkan/gpu.h"

namespace headrace::vulkan {

/// Turns Sequences into command buffers for one stream, and keeps those for replay.
///
/// A command buffer holds no address and no size: kernels read theirs from one buffer of words,
/// which is rewritten ahead of each run that differs. So Plans with the same kernels and grids,
/// such as a decoder's for most tokens, share their commands.
class Launcher {
 public:
  /// It must outlast the work that it launches.
  explicit Launcher(const Gpu& gpu);

  /// Submits all but the last slice. Cancellation is checked between slices.
  void launch(const gpu::Sequence& sequence, gpu::Bases bases, CommandStream& stream,
              const plan::Cancellation& cancellation);

  /// Runs the steps one after another, whatever their lanes, and waits.
  std::vector<plan::StepTime> launch_timed(const gpu::Sequence& sequence, gpu::Bases bases,
                                           CommandStream& stream);

 private:
  struct Recording {
    std::vector<Owned<VkCommandBuffer>> slices;
    std::shared_ptr<const void> code;  ///< So that no other pipeline takes one of these handles.
  };

  void write_words(const gpu::Sequence& sequence, gpu::Bases bases, CommandStream& stream);
  void reserve_words(size_t bytes, CommandStream& stream);
  const Recording& recording_of(const gpu::Sequence& sequence);
  Recording record(const gpu::Sequence& sequence) const;
  void dispatch(VkCommandBuffer commands, const gpu::Sequence& sequence, size_t index) const;

  const Gpu& gpu_;
  CommandPool pool_;
  Owned<VkDescriptorPool> descriptor_pool_;
  VkDescriptorSet descriptors_ = VK_NULL_HANDLE;
  std::shared_ptr<const Allocation> words_;
  size_t words_bytes_ = 0;
  LruCache<Recording> recordings_;

  // What the words were last written for, and where those of each launch start, in bytes.
  Key written_for_;
  std::vector<gpu::Address> written_bases_;
  std::vector<uint32_t> offsets_;
  std::vector<int64_t> all_words_;
};

}  // namespace headrace::vulkan
