// How the tensors of a run reach its kernels. Those that cannot be used where they lie get room in
// the arena, after the Plan's buffers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "gpu/context_pool.h"
#include "gpu/host_bundle.h"
#include "gpu/sequence.h"

namespace headrace::gpu {

enum class Residence : uint8_t { device, pinned, pageable };

/// Of the inputs, or of the outputs.
struct Route {
  /// Between memory that the GPU can reach and the tensor's room.
  struct DirectCopy {
    Address outside;
    int base;
    size_t bytes;
  };

  HostBundle staged;
  std::vector<int> staged_bases;
  Address staged_at = 0;
  std::vector<DirectCopy> direct;
  bool shares_memory = false;  ///< Whether the GPU touches any memory of the caller's.
};

struct Routes {
  Route in;
  Route out;
};

using Locate = std::function<Residence(const Tensor&)>;

/// Also reserves the context's scratch memory, and sets its bases for that and for the tensors.
Routes route_tensors(const Sequence& sequence, std::span<const Tensor> inputs,
                     std::span<const Tensor> outputs, const Locate& locate, Context& context,
                     Heap& heap);

}  // namespace headrace::gpu
