#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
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
class Repository {
 public:
  Repository(const RepositoryOptions& options, Log& log);

  const Catalog& catalog() const { return catalog_; }
  Catalog& catalog() { return catalog_; }

  /// Loads the models to start with, side by side, and logs a table of them.
  void start();
  /// Loads what is new or changed, and unloads what is gone.
  void poll();

  void load(const std::string& name, const Upload& upload);
  void unload(const std::string& name, Unloading how);

  /// The catalog's states, and a blank one for each model that was never loaded.
  std::vector<ModelState> index() const;

 private:
  /// The last attempt to load a model.
  struct Record {
    Stamps serving;  ///< Of the files that the serving versions came from.
    Stamps tried;
    std::optional<Failure> failure;
    bool overridden = false;  ///< A load call's configuration is in force.
    bool asked_for = false;   ///< By name, and not just as a member of an ensemble.
  };
  /// Who asks, which decides what an unchanged model needs.
  enum class Cause : uint8_t { repository, call, ensemble };
  using Chain = std::vector<std::string>;
  class Turn;

  std::set<std::string> list() const;
  Source locate(const std::string& name) const;
  void require_control() const;

  /// Gives the reason for each model that fails.
  std::map<std::string, std::string> refresh_all(const std::set<std::string>& names);
  void refresh(const Source& source, Cause cause, Chain ensembles = {});
  void load_members(const ConfigFile& file, const Chain& ensembles);
  void check_for_cycle(const std::string& name, const std::vector<EnsembleStep>& steps) const;
  Versions load_versions(const Source& source, const ConfigFile& file, const Stamps& stamps,
                         const Record& record, std::optional<int64_t>& current);
  void withdraw(const std::string& name, bool by_force = false);
  bool is_used_by_an_ensemble(const std::string& name) const;

  const RepositoryOptions& options_;
  Log& log_;
  Loader loader_;
  Catalog catalog_;  ///< After the loader, which waits for the models that this holds.

  std::mutex wiring_mutex_;  ///< Ensembles change one at a time, so that no cycle slips in.
  std::mutex mutex_;
  std::condition_variable turn_ended_;
  std::set<std::string> busy_;
  std::map<std::string, Record> records_;
};

}  // namespace headrace::server
