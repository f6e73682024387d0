#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "gpu/context_pool.h"
#include "gpu/heap.h"
#include "plan/shared_weights.h"

namespace headrace::gpu {

/// What all the Programs and calls of a model share.
struct ModelResources {
  /// A `memory_limit` of 0 is none.
  ModelResources(const Accelerator& gpu, size_t memory_limit, ContextPool::Factory make_context)
      : accelerator(gpu),
        heap(std::make_shared<Heap>(gpu, Heap::Limits{.total = memory_limit},
                                    [this] { contexts.drop_idle(); })),
        weights(std::make_shared<plan::SharedWeights>()),
        contexts(std::move(make_context)) {}

  void release_idle() {
    contexts.drop_idle();
    heap->release_idle();
  }

  const Accelerator& accelerator;
  const std::shared_ptr<Heap> heap;
  const std::shared_ptr<plan::SharedWeights> weights;
  ContextPool contexts;  ///< Last, so that pending work is waited for before anything is freed.
};

}  // namespace headrace::gpu
