#include "cuda/driver/streams.h"

#include <utility>

#include "base/background.h"
#include "base/fail.h"

namespace headrace::cuda {
namespace {

using Kept = std::shared_ptr<const void>;

// The driver calls this on a thread that may not use CUDA.
void drop_elsewhere(void* kept) noexcept {
  if (is_exiting() || driver_gate().is_closed()) return;
  try {
    run_in_background([kept] { delete static_cast<Kept*>(kept); });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a leak is all that is left.
  }
}

}  // namespace

StreamInfo inspect_stream(const Gpu& gpu, CUstream stream) {
  const Driver& api = driver();
  StreamInfo info;
  info.handle = stream;
  info.follows_default = stream == nullptr || stream == CU_STREAM_LEGACY;
  CUcontext context = nullptr;
  check(api.cuStreamGetCtx(stream, &context), "use the stream");
  if (context != gpu.context()) {
    fail(ErrorKind::invalid_argument,
         "the stream belongs to another GPU or context; create it in the primary context of {}, as "
         "the CUDA runtime does",
         gpu.device());
  }

  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t capture_id = 0;
  CUgraph graph = nullptr;
  check(api.cuStreamGetCaptureInfo_v3(stream, &status, &capture_id, &graph, nullptr, nullptr,
                                      nullptr),
        "use the stream");
  if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED) {
    fail(ErrorKind::invalid_argument,
         "the capture of the stream was broken before this call; end it, and begin another");
  }
  if (status == CU_STREAM_CAPTURE_STATUS_ACTIVE) {
    info.captured_graph = graph;
    info.capture_id = capture_id;
    return info;
  }
  unsigned long long id = 0;
  check(api.cuStreamGetId(stream, &id), "use the stream");
  info.id = id;
  return info;
}

void follow_default_stream(CUstream stream, CUevent event) {
  const Driver& api = driver();
  // While a blocking stream is captured, any other use of the default one would break the capture.
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (api.cuStreamIsCapturing(CU_STREAM_LEGACY, &status) != CUDA_SUCCESS) return;
  if (api.cuStreamQuery(CU_STREAM_LEGACY) == CUDA_SUCCESS) return;
  check(api.cuEventRecord(event, CU_STREAM_LEGACY), "follow the default stream");
  check(api.cuStreamWaitEvent(stream, event, 0), "follow the default stream");
}

void keep_with_graph(CUgraph graph, std::shared_ptr<const void> object) {
  const Driver& api = driver();
  auto kept = std::make_unique<Kept>(std::move(object));
  CUuserObject holder = nullptr;
  check(api.cuUserObjectCreate(&holder, kept.get(), drop_elsewhere, 1,
                               CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
        "join a capture");
  [[maybe_unused]] const Kept* owned_by_holder = kept.release();
  const CUresult retained = api.cuGraphRetainUserObject(graph, holder, 1, 0);
  api.cuUserObjectRelease(holder, 1);
  check(retained, "join a capture");
}

}  // namespace headrace::cuda
