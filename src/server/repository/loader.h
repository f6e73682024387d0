#pragma once

#include <condition_variable>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>

#include "model/batcher.h"
#include "model/ensemble.h"
#include "model/model.h"
#include "options.h"
#include "python/host.h"
#include "repository/config_file.h"
#include "support/log.h"
#include "support/task_pool.h"

namespace headrace::server {

/// Where a model comes from.
struct Source {
  std::string name;
  std::filesystem::path path;                          ///< Its folder, or a bare ONNX file.
  std::optional<std::string> config = {};              ///< JSON that stands in for config.pbtxt.
  std::shared_ptr<const TemporaryFolder> upload = {};  ///< Set if the files came with a load call.
  std::stop_token cancelled =
      {};  ///< Ends the load of a Python model, which may never end by itself.
};

/// Turns files into models, and destroys each once its last request is answered.
class Loader {
 public:
  Loader(const python::Host& host, FindMember find_member, Model::SequenceStarted sequence_started);

  /// Whether every model is destroyed by then, as it must be before the loader is.
  bool wait_until_unused(Duration longest);

  /// Also warns of the fields that will have no effect.
  ConfigFile read_config(const Source& source) const;

  ModelPtr load(const Source& source, const ConfigFile& file, int64_t version,
                std::shared_ptr<Statistics> statistics);

  /// Fails the requests of every load of this model that still has any.
  void abort(const std::string& name);

 private:
  Surroundings surroundings_of(const Source& source) const;
  ConfigFile read_pbtxt(const Source& source) const;
  void refuse_new_code(const Source& source, const ConfigFile& file) const;

  ModelPtr load_onnx(const Source& source, const ConfigFile& file, Model::Parts parts);
  ModelPtr await_python(const Source& source, const ConfigFile& file, Model::Parts parts);
  ModelPtr load_python(const Source& source, ConfigFile file, Model::Parts parts);
  ModelPtr load_ensemble(const Source& source, const ConfigFile& file, Model::Parts parts);
  std::vector<InstanceGroup> open_sessions(const Source& source, const ConfigFile& file,
                                           int64_t version) const;
  std::vector<CustomOperator> load_operators(const Source& source, const ConfigFile& file) const;
  void report_batch_axis(const ModelConfig& config, RowMixing mixing) const;
  ModelPtr make_model(Model::Parts parts, const Model::MakeScheduler& make_scheduler);
  ModelPtr adopt(std::unique_ptr<Model> model);

  const python::Host host_;
  const RepositoryOptions& options_ = host_.options;
  Log& log_ = host_.log;
  const FindMember find_member_;
  const Model::SequenceStarted sequence_started_;
  const Surroundings machine_;
  const std::shared_ptr<ThreadPool> cpu_threads_;
  ResponseCache cache_;
  python::Interpreters interpreters_{options_.python};

  std::mutex mutex_;
  std::condition_variable destroyed_;
  std::multimap<std::string, Model*> alive_;
  size_t being_destroyed_ = 0;
  TaskPool destroyer_{1};
};

}  // namespace headrace::server
