#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "headrace/tensor.h"

namespace headrace::server {

/// The `count` highest scores of each row, or of the whole tensor if it has no batch axis, each
/// as "score:index" or "score:index:label".
Tensor classify(const Tensor& scores, bool has_batch_axis, uint64_t count,
                const std::vector<std::string>& labels);

}  // namespace headrace::server
