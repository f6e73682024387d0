#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "options.h"

namespace headrace::server {

/// The groups of calls that can be restricted, in the order of `kCallGroups`.
enum class CallGroup : uint8_t {
  health,
  metadata,
  inference,
  shared_memory,
  model_config,
  model_repository,
  statistics,
  trace,
  logging,
};

using FindHeader = std::function<std::optional<std::string_view>(std::string_view)>;

/// Refuses a call that lacks a header which a restriction on its group asks for.
void authorize(const Endpoint& endpoint, CallGroup group, const FindHeader& find_header);

}  // namespace headrace::server
