#include "repository/catalog.h"

#include <algorithm>
#include <mutex>
#include <ranges>
#include <utility>

namespace headrace::server {

ModelPtr Catalog::serving(std::string_view name, std::optional<int64_t> version) const {
  const auto entry = entries_.find(name);
  if (entry == entries_.end() || entry->second.serving.empty()) return nullptr;
  const Versions& versions = entry->second.serving;
  const auto found = version ? versions.find(*version) : std::prev(versions.end());
  return found == versions.end() ? nullptr : found->second;
}

ModelPtr Catalog::find(std::string_view name, std::optional<int64_t> version,
                       const Scheduling& scheduling) const {
  const std::shared_lock lock(mutex_);
  const auto found = entries_.find(name);
  if (found == entries_.end()) refuse(Status::not_found, "unknown model {}", quote(name));
  const ModelRecord& entry = found->second;

  if (scheduling.sequence && !scheduling.starts) {
    const auto continues = [&](const ModelPtr& model) {
      return version.value_or(model->version()) == model->version() &&
             model->scheduler().holds(*scheduling.sequence);
    };
    for (const auto& [number, model] : std::views::reverse(entry.serving)) {
      if (continues(model)) return model;
    }
    for (const ModelPtr& model : std::views::reverse(entry.replaced)) {
      if (continues(model)) return model;
    }
  }
  if (ModelPtr model = serving(name, version)) return model;
  if (version && !entry.serving.empty()) {
    refuse(Status::not_found, "model {} is not serving version {}", quote(name), *version);
  }
  refuse(Status::not_found, "model {} is not ready: {}", quote(name),
         entry.loading   ? "it is loading"
         : entry.problem ? entry.problem->reason
                         : "it was unloaded");
}

void Catalog::end_earlier_sequences(const Model& model, const Scheduling& scheduling,
                                    Time arrived) const {
  const std::shared_lock lock(mutex_);
  const auto entry = entries_.find(model.config().name);
  if (entry == entries_.end()) return;
  // Versions that clients ask for by number each have IDs of their own.
  const auto end_in = [&](const ModelPtr& other) {
    const bool is_other_version = other->version() != model.version();
    if (other.get() == &model || (is_other_version && scheduling.names_version)) return;
    other->scheduler().supersede({scheduling.sequence.value(), arrived, is_other_version});
  };
  std::ranges::for_each(entry->second.serving | std::views::values, end_in);
  std::ranges::for_each(entry->second.replaced, end_in);
}

std::string Catalog::obstacle(const Model& model) const {
  for (const EnsembleStep& step : model.config().steps) {
    const ModelPtr member = serving(step.model, step.version);
    if (!member || !obstacle(*member).empty())
      return text("its step {} is not ready", quote(step.model));
  }
  return model.scheduler().is_broken() ? "its Python processes cannot restart" : "";
}

bool Catalog::is_ready(std::string_view name, std::optional<int64_t> version) const {
  const std::shared_lock lock(mutex_);
  const ModelPtr model = serving(name, version);
  return model && obstacle(*model).empty();
}

bool Catalog::all_ready() const {
  const std::shared_lock lock(mutex_);
  const auto is_hindered = [this](const ModelPtr& model) { return !obstacle(*model).empty(); };
  return std::ranges::none_of(entries_ | std::views::values, [&](const ModelRecord& entry) {
    return (entry.expected && entry.serving.empty()) ||
           std::ranges::any_of(entry.serving | std::views::values, is_hindered);
  });
}

bool Catalog::knows(std::string_view name) const {
  const std::shared_lock lock(mutex_);
  return entries_.contains(name);
}

Versions Catalog::versions(std::string_view name) const {
  const std::shared_lock lock(mutex_);
  const auto entry = entries_.find(name);
  return entry == entries_.end() ? Versions() : entry->second.serving;
}

std::vector<ModelPtr> Catalog::models() const {
  const std::shared_lock lock(mutex_);
  std::vector<ModelPtr> models;
  for (const auto& [name, entry] : entries_) {
    for (const auto& [version, model] : entry.serving) models.push_back(model);
  }
  return models;
}

void Catalog::add_states(const std::string& name, const ModelRecord& entry,
                         std::vector<ModelState>& states) const {
  std::map<std::optional<int64_t>, ModelState> rows;
  for (const int64_t version : entry.unloaded)
    rows[version] = {name, version, "UNAVAILABLE", "unloaded"};
  if (const auto& problem = entry.problem) {
    // A fault in the configuration is shown beside the newest version that serves in spite of it.
    const std::optional<int64_t> version = problem->version || entry.serving.empty()
                                               ? problem->version
                                               : entry.serving.rbegin()->first;
    rows[version] = {name, version, "UNAVAILABLE", problem->reason};
  }
  for (const auto& [version, model] : entry.serving) {
    ModelState& row = rows[version];
    if (const std::string reason = obstacle(*model); !reason.empty()) {
      row = {name, version, "UNAVAILABLE", reason};
    } else {
      row = {name, version, "READY", row.reason.empty() ? "" : "a reload failed: " + row.reason,
             model};
    }
  }
  if (entry.loading && entry.serving.empty()) rows = {{std::nullopt, {name, {}, "LOADING"}}};
  for (auto& [version, row] : rows) states.push_back(std::move(row));
}

std::vector<ModelState> Catalog::states() const {
  const std::shared_lock lock(mutex_);
  std::vector<ModelState> states;
  for (const auto& [name, entry] : entries_) add_states(name, entry, states);
  return states;
}

bool Catalog::has_sequences() const {
  const auto has_any = [](const ModelPtr& model) { return model->scheduler().has_sequences(); };
  const std::shared_lock lock(mutex_);
  return std::ranges::any_of(entries_ | std::views::values, [&](const ModelRecord& entry) {
    return std::ranges::any_of(entry.serving | std::views::values, has_any) ||
           std::ranges::any_of(entry.replaced, has_any);
  });
}

void Catalog::begin_loading(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  entries_[name].loading = true;
}

void Catalog::replace(ModelRecord& entry, Versions versions) {
  if (!entry.serving.empty()) entry.unloaded.clear();
  for (const auto& [version, model] : entry.serving) {
    const auto successor = versions.find(version);
    if (successor == versions.end()) entry.unloaded.push_back(version);
    if (successor != versions.end() && successor->second == model) continue;
    model->scheduler().hurry();
    // Even one with no sequence yet, since a first request may have just found it.
    if (model->config().sequence_batching) entry.replaced.push_back(model);
  }
  std::erase_if(entry.unloaded, [&](int64_t version) { return versions.contains(version); });
  entry.serving = std::move(versions);
  entry.problem.reset();
  entry.loading = false;
}

void Catalog::publish(const std::string& name, Versions versions) {
  const std::scoped_lock lock(mutex_);
  replace(entries_[name], std::move(versions));
}

void Catalog::record_failure(const std::string& name, std::optional<int64_t> version,
                             std::string reason) {
  const std::scoped_lock lock(mutex_);
  ModelRecord& entry = entries_[name];
  entry.problem = {version, std::move(reason)};
  entry.loading = false;
}

void Catalog::note_problem(const std::string& name, std::string reason) {
  const std::scoped_lock lock(mutex_);
  ModelRecord& entry = entries_[name];
  if (!entry.problem) entry.problem = {std::nullopt, std::move(reason)};
}

void Catalog::expect(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  entries_[name].expected = true;
}

void Catalog::withdraw(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(name);
  if (found == entries_.end()) return;
  replace(found->second, {});
  found->second.expected = false;
}

bool Catalog::withdraw_if_idle(const std::string& name) {
  const auto is_idle = [](const ModelPtr& model) {
    return model.use_count() == 1 && !model->scheduler().has_sequences();
  };
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(name);
  if (found == entries_.end() ||
      !std::ranges::all_of(found->second.serving | std::views::values, is_idle)) {
    return false;
  }
  replace(found->second, {});
  return true;
}

void Catalog::clear() {
  const std::scoped_lock lock(mutex_);
  entries_.clear();
}

void Catalog::forget_unless_serving(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(name);
  if (found != entries_.end() && found->second.serving.empty()) entries_.erase(found);
}

void Catalog::release_replaced() {
  const std::scoped_lock lock(mutex_);
  for (auto& [name, entry] : entries_) {
    std::erase_if(entry.replaced, [](const ModelPtr& model) {
      return model.use_count() == 1 && !model->scheduler().has_sequences();
    });
  }
}

}  // namespace headrace::server
