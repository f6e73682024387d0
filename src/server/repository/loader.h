#pragma once

#include <condition_variable>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "model/batcher.h"
#include "model/ensemble.h"
#include "model/model.h"
#include "options.h"
#include "repository/config_file.h"
#include "support/log.h"
#include "support/task_pool.h"

namespace headrace::server {

/// Where a model comes from.
struct Source {
  std::string name;
  std::filesystem::path path;              ///< Its folder, or a bare ONNX file.
  std::optional<std::string> config = {};  ///< JSON that stands in for config.pbtxt.
};

/// Turns files into models, and destroys each once its last request is answered.
class Loader {
 public:
  Loader(const RepositoryOptions& options, Log& log, FindMember find_member,
         Model::SequenceStarted sequence_started);
  /// Waits until every model is destroyed.
  ~Loader();

  /// Also warns of the fields that will have no effect.
  ConfigFile read_config(const Source& source) const;

  ModelPtr load(const Source& source, const ConfigFile& file, int64_t version,
                std::shared_ptr<Statistics> statistics);

  /// Fails the requests of every load of this model that still has any.
  void abort(const std::string& name);

 private:
  std::vector<InstanceGroup> open_sessions(const Source& source, const ConfigFile& file,
                                           int64_t version) const;
  std::vector<CustomOperator> load_operators(const Source& source, const ConfigFile& file) const;
  void report_batch_axis(const ModelConfig& config, RowMixing mixing) const;
  ModelPtr adopt(std::unique_ptr<Model> model);

  const RepositoryOptions& options_;
  Log& log_;
  const FindMember find_member_;
  const Model::SequenceStarted sequence_started_;
  const Gpus gpus_;
  const std::shared_ptr<ThreadPool> cpu_threads_;
  ResponseCache cache_;

  std::mutex mutex_;
  std::condition_variable destroyed_;
  std::multimap<std::string, Model*> alive_;
  size_t being_destroyed_ = 0;
  TaskPool destroyer_{1};
};

}  // namespace headrace::server
