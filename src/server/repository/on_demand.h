#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "repository/repository.h"
#include "support/task_pool.h"

namespace headrace::server {

/// Holds the calls to a model while it is loaded for them.
class OnDemand {
 public:
  /// Is given the reason if the model did not load. It must not throw.
  using Call = std::function<void(std::optional<Failure>)>;

  OnDemand(const RepositoryOptions& options, Repository& repository)
      : options_(options), repository_(repository), loaders_(options.load_threads) {}

  /// Runs `call` here if the model is serving, and else on another thread, in the order of arrival.
  /// The model is not unloaded meanwhile. Refuses if too many calls wait.
  void when_loaded(const std::string& model, Call call);

 private:
  void load_and_call(const std::string& model);

  const RepositoryOptions& options_;
  Repository& repository_;
  std::mutex mutex_;
  std::map<std::string, std::vector<Call>> waiting_;
  size_t waiting_calls_ = 0;
  TaskPool loaders_;
};

}  // namespace headrace::server
