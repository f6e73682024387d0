#include "cuda/launch/context.h"

namespace headrace::cuda {
namespace {

constexpr size_t kMostReplays = 128;

}  // namespace

StreamContext::StreamContext(const Gpu& gpu)
    : stream(gpu.make_stream()), event(gpu.make_event()), replays(kMostReplays) {
  const Gpu::Scope scope(gpu);
  stream_info = inspect_stream(gpu, stream.get());
  stream_info.follows_default = true;
}

}  // namespace headrace::cuda
