#pragma once

#include <map>
#include <optional>
#include <shared_mutex>
#include <string>
#include <string_view>
#include <vector>

#include "model/model.h"

namespace headrace::server {

using Versions = std::map<int64_t, ModelPtr>;

struct ModelState {
  std::string name;
  std::optional<int64_t> version = {};
  std::string_view state = {};  ///< READY, LOADING or UNAVAILABLE; empty if never loaded.
  std::string reason = {};
  ModelPtr model = {};  ///< Set if it is READY.
};

/// Which models serve at this moment, and why the others do not. Every change is atomic.
class Catalog {
 public:
  /// Without a version, the newest. A sequence that began before a reload stays with its model.
  ModelPtr find(std::string_view name, std::optional<int64_t> version,
                const Scheduling& scheduling = {}) const;
  /// `model` has started a sequence, so its other loads must not go on with one of the same ID.
  void end_earlier_sequences(const Model& model, const Scheduling& scheduling, Time arrived) const;
  /// An ensemble is ready only while its members are.
  bool is_ready(std::string_view name, std::optional<int64_t> version) const;
  /// Whether every model that is meant to serve does.
  bool all_ready() const;
  bool knows(std::string_view name) const;

  Versions versions(std::string_view name) const;
  std::vector<ModelPtr> models() const;
  std::vector<ModelState> states() const;
  bool has_sequences() const;

  void begin_loading(const std::string& name);
  void publish(const std::string& name, Versions versions);
  /// What serves under the name goes on serving.
  void record_failure(const std::string& name, std::optional<int64_t> version, std::string reason);
  /// Says why the model does not serve, unless a reason is known already.
  void note_problem(const std::string& name, std::string reason);
  /// The server is not ready while this model is not serving.
  void expect(const std::string& name);
  void withdraw(const std::string& name);
  /// Unless the model has a request or a sequence, or someone holds it.
  bool withdraw_if_idle(const std::string& name);
  void clear();
  void forget_unless_serving(const std::string& name);

  /// Lets go of replaced models whose sequences have all ended.
  void release_replaced();

 private:
  struct Problem {
    std::optional<int64_t> version;
    std::string reason;
  };
  struct ModelRecord {
    Versions serving;
    std::vector<ModelPtr> replaced;
    std::vector<int64_t> unloaded;
    std::optional<Problem> problem;
    bool loading = false;
    bool expected = false;
  };

  // These need the lock.
  ModelPtr serving(std::string_view name, std::optional<int64_t> version) const;
  /// Why a model that is loaded cannot serve; empty if it can.
  std::string obstacle(const Model& model) const;
  void add_states(const std::string& name, const ModelRecord& entry,
                  std::vector<ModelState>& states) const;
  static void replace(ModelRecord& entry, Versions versions);

  mutable std::shared_mutex mutex_;
  std::map<std::string, ModelRecord, std::less<>> entries_;
};

}  // namespace headrace::server
