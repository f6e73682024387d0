#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "model/model.h"
#include "options.h"
#include "support/byte_budget.h"
#include "support/log.h"
#include "support/metric_registry.h"

namespace headrace::server::python {

/// The repository, as Python models may use it. Each of these throws what the model should be told.
class Models {
 public:
  using Files = std::map<std::string, std::string_view>;

  virtual ModelPtr find(const std::string& name, std::optional<int64_t> version,
                        const Scheduling& scheduling) = 0;
  virtual bool is_ready(const std::string& name, std::optional<int64_t> version) = 0;
  virtual void load(const std::string& name, std::optional<std::string> config, Files files) = 0;
  virtual void unload(const std::string& name, bool with_members) = 0;

 protected:
  ~Models() = default;
};

/// What the server gives to Python models. It outlives them all.
struct Host {
  const RepositoryOptions& options;
  Log& log;
  ByteBudget& pending_bytes;
  MetricRegistry& metrics;
  Models& models;
};

}  // namespace headrace::server::python
