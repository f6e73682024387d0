#pragma once

#include <condition_variable>
#include <future>
#include <map>
#include <mutex>
#include <set>
#include <stop_token>
#include <string>
#include <vector>

#include "repository/catalog.h"
#include "repository/loader.h"
#include "repository/model_folder.h"

namespace headrace::server {

/// What a load call may bring in place of the repository's files.
struct Upload {
  std::optional<std::string> config;              ///< JSON.
  std::map<std::string, std::string_view> files;  ///< By path within the model's folder.
};

struct Unloading {
  bool with_members = false;  ///< Also those that were loaded only for an ensemble.
  bool by_force = false;      ///< Requests that were accepted fail, even if they are running.
};

/// Keeps the catalog in step with the repository's folders and with load and unload calls.
class Repository final : private python::Models {
 public:
  Repository(const RepositoryOptions& options, Log& log, ByteBudget& pending_bytes,
             MetricRegistry& custom_metrics);
  /// Waits until every model is destroyed.
  ~Repository();

  const Catalog& catalog() const { return catalog_; }
  Catalog& catalog() { return catalog_; }

  /// Loads the models to start with, side by side, and logs a table of them.
  void start();
  /// Starts to load what is new or changed, and unloads what is gone. For one thread at a time.
  void poll();
  /// Waits for the loads that polls have started. Not during a poll.
  void finish_polling();
  /// Ends the loads of Python models, now and from now on.
  void cancel_all_loads();

  void load(const std::string& name, const Upload& upload);
  void unload(const std::string& name, Unloading how);

  // A model is not unloaded to make room while the result of one of these is kept.
  /// Empty if it needs loading.
  Versions hold_if_serving(const std::string& name) const;
  Versions load_on_demand(const std::string& name);

  /// The catalog's states, and a blank one for each model that was never loaded.
  std::vector<ModelState> index() const;

 private:
  /// The last attempt to load a model.
  struct Record {
    Stamps serving;  ///< Of the files that the serving versions came from.
    Stamps tried;
    std::optional<Failure> failure;
    bool overridden = false;  ///< A load call's configuration is in force.
    bool asked_for = false;   ///< By name, and not just for an ensemble or a request.
  };
  /// Who asks, which decides what an unchanged model needs.
  enum class Cause : uint8_t { repository, call, ensemble, demand };
  enum class Patience : uint8_t { waits_for_loads, cancels_loads };
  using Chain = std::vector<std::string>;
  /// What the last poll did for a model.
  struct Polled {
    std::future<void> load;
    uint64_t code_stamp = 0;

    bool is_loading() const {
      return load.valid() && load.wait_for(Duration()) != std::future_status::ready;
    }
  };
  class Change;
  class Turn;

  ModelPtr find(const std::string& name, std::optional<int64_t> version,
                const Scheduling& scheduling) override;
  bool is_ready(const std::string& name, std::optional<int64_t> version) override;
  void load(const std::string& name, std::optional<std::string> config, Files files) override;
  void unload(const std::string& name, bool with_members) override;

  /// Unloads the idle models that were used longest ago, until `bytes` more fit in the budget.
  void make_room(size_t bytes);
  bool evict(const std::string& name);

  std::set<std::string> list() const;
  Source locate(const std::string& name) const;
  void require_control() const;

  void poll_model(const std::string& name);
  /// Needs the lock.
  void cancel_loads(const std::string& name);

  /// Gives the reason for each model that fails.
  std::map<std::string, std::string> refresh_all(const std::set<std::string>& names);
  void refresh(Source source, Cause cause, Chain ensembles = {});
  void load_members(const ConfigFile& file, const Chain& ensembles);
  void check_for_cycle(const std::string& name, const std::vector<EnsembleStep>& steps) const;
  Versions load_versions(const Source& source, const ConfigFile& file, const Stamps& stamps,
                         const Record& record, std::optional<int64_t>& current);
  void withdraw(const std::string& name, Patience patience, bool fails_requests = false);
  bool is_used_by_an_ensemble(const std::string& name) const;

  const RepositoryOptions& options_;
  Log& log_;
  Loader loader_;
  Catalog catalog_;

  std::mutex wiring_mutex_;  ///< Ensembles change one at a time, so that no cycle slips in.
  std::mutex eviction_mutex_;
  std::mutex mutex_;
  std::condition_variable turn_ended_;
  std::set<std::string> busy_;
  std::multimap<std::string, std::stop_source> changes_;
  bool cancels_all_ = false;
  std::map<std::string, Record> records_;
  std::map<std::string, Polled> polled_;
  TaskPool loaders_{options_.load_threads};
};

}  // namespace headrace::server
