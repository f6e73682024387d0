// The part of Repository that loads models on demand, and unloads them to keep to the budget.
#include <algorithm>

#include "repository/repository.h"

namespace headrace::server {
namespace {

namespace fs = std::filesystem;

/// A guess at what the model will take once loaded.
size_t bytes_on_disk(const Source& source) {
  std::error_code error;
  if (!fs::is_directory(source.path, error)) return fs::file_size(source.path);
  const Stamps stamps = read_stamps(source.path);
  if (stamps.versions.empty()) return 0;
  size_t bytes = 0;
  const fs::path newest = source.path / std::to_string(stamps.versions.rbegin()->first);
  for (fs::recursive_directory_iterator it(newest, error); it != end(it); it.increment(error)) {
    if (it->is_regular_file(error)) bytes += it->file_size();
  }
  return bytes;
}

}  // namespace

Versions Repository::hold_if_serving(const std::string& name) const {
  Versions versions = catalog_.versions(name);
  const bool lacks_steps = !versions.empty() && versions.begin()->second->config().is_ensemble() &&
                           !catalog_.is_ready(name, std::nullopt);
  return lacks_steps ? Versions() : versions;
}

Versions Repository::load_on_demand(const std::string& name) {
  Versions held = hold_if_serving(name);
  if (!held.empty()) return held;
  const Source source = locate(name);
  make_room(bytes_on_disk(source));
  try {
    // Another load may make room at this one's cost, before it is held.
    for (; held.empty(); held = catalog_.versions(name)) refresh(source, Cause::demand);
  } catch (...) {
    const Failure failure = current_failure();
    refuse(failure.status, "model {} failed to load: {}", quote(name), failure.message);
  }
  make_room(0);
  return held;
}

void Repository::make_room(size_t bytes) {
  if (options_.model_memory_bytes == 0) return;
  struct Use {
    Time last = {};
    size_t bytes = 0;
  };
  const std::scoped_lock lock(eviction_mutex_);
  std::map<std::string, Use> uses;
  for (const ModelPtr& model : catalog_.models()) {
    Use& use = uses[model->config().name];
    const size_t taken = model->memory_bytes();
    use = {std::max(use.last, model->last_used()), use.bytes + taken};
    bytes += taken;
  }
  std::vector<std::pair<std::string, Use>> oldest_first(uses.begin(), uses.end());
  std::ranges::sort(oldest_first, {}, [](const auto& entry) { return entry.second.last; });
  // An ensemble is used just before its steps, and so goes before them.
  for (const auto& [name, use] : oldest_first) {
    if (bytes <= options_.model_memory_bytes) return;
    if (evict(name)) bytes -= use.bytes;
  }
}

bool Repository::evict(const std::string& name) {
  if (is_used_by_an_ensemble(name)) return false;
  // Holding the lock keeps anyone from taking the model's turn.
  const std::scoped_lock lock(mutex_);
  const auto record = records_.find(name);
  if (busy_.contains(name) || record == records_.end() || record->second.asked_for ||
      !catalog_.withdraw_if_idle(name)) {
    return false;
  }
  record->second = {};
  log_.info(text("unloaded model {} to keep within --model-memory-budget", quote(name)));
  return true;
}

}  // namespace headrace::server
