#pragma once

#include <memory>
#include <vector>

#include "model/config.h"
#include "model/instance.h"
#include "model/scheduler.h"
#include "model/statistics.h"

namespace headrace::server {

/// Instances on one device, which share its session and so its weights.
struct InstanceGroup {
  Session session;
  int count = 1;
};

/// A thread for each instance, which takes batches from the model's queue and runs them.
std::unique_ptr<Scheduler> make_batcher(const ModelConfig& config, Statistics& statistics,
                                        const std::vector<InstanceGroup>& groups,
                                        size_t max_queue_size);

/// The same for instances of another kind than ONNX sessions.
std::unique_ptr<Scheduler> make_batcher(const ModelConfig& config, Statistics& statistics,
                                        std::vector<std::unique_ptr<Instance>> instances,
                                        size_t max_queue_size);

}  // namespace headrace::server
