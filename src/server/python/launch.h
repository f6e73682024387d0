#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <vector>

#include "base/os/child_process.h"
#include "options.h"
#include "support/failure.h"
#include "support/files.h"

namespace headrace::server::python {

/// Where an instance runs, as `initialize` is told.
struct Placement {
  std::string name;
  std::string kind;  ///< "CPU", "GPU" or "MODEL".
  int device = 0;
};

/// How to start a process for one version of a model.
struct Launch {
  std::string model;
  int64_t version = 0;
  std::filesystem::path folder = {};  ///< The model's.
  std::filesystem::path file = {};    ///< Its model.py.
  bool takes_gpu_inputs = false;
  os::Command command = {};
  std::vector<std::shared_ptr<const TemporaryFolder>> temporary_folders = {};
  std::stop_token load_cancelled = {};
};

inline Failure cancelled_load() { return {Status::unavailable, "the load was cancelled"}; }

/// Finds the Python that a model is to run in. Models share a packed environment once unpacked.
class Interpreters {
 public:
  explicit Interpreters(const PythonOptions& options) : options_(options) {}

  /// `environment` is the model's EXECUTION_ENV_PATH, or empty.
  void choose_for(Launch& launch, std::string environment);

 private:
  std::shared_ptr<const TemporaryFolder> unpacked(const std::filesystem::path& archive);

  const PythonOptions& options_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const TemporaryFolder>> unpacked_;
};

}  // namespace headrace::server::python
