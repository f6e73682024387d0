#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "model/config.h"
#include "model/request.h"
#include "model/statistics.h"

namespace headrace::server {

/// Whether two requests have the same inputs, in shapes that can be stacked.
bool can_share_batch(const ModelConfig& config, const Request& a, const Request& b);

/// Asking whether a client has gone may cost a system call, which a shorter wait is not worth.
constexpr auto kClientCheckInterval = std::chrono::milliseconds(20);

/// Runs requests as one call, and gives a response for each. If the call fails they run one by
/// one, so that only those at fault fail. It stops once its clients have gone or it is `aborted`.
std::vector<Response> run_batch(const ModelConfig& config, const Session& session,
                                std::span<const Request> batch, Statistics& statistics,
                                const std::atomic<bool>& aborted);

}  // namespace headrace::server
