#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/instance.h"
#include "python/host.h"
#include "python/launch.h"

namespace headrace::server::python {

class Worker;

/// Starts the instances of one version of a Python model.
class Starter {
 public:
  Starter(Launch launch, const Host& host);
  ~Starter();

  /// Gives the configuration as the model's `auto_complete_config` leaves it, if it has one.
  std::optional<std::string> auto_complete(const std::string& config_json);

  /// Initializes them side by side, and throws if any fails. `config` must outlive them.
  std::vector<std::unique_ptr<Instance>> start(const ModelConfig& config,
                                               const std::string& config_json,
                                               const std::vector<Placement>& placements);

 private:
  const Launch launch_;
  const Host& host_;
  std::unique_ptr<Worker> first_;  ///< It has imported the model, which may take long.
};

}  // namespace headrace::server::python
