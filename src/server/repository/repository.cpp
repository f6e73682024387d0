#include "repository/repository.h"

#include <algorithm>
#include <utility>

#include "support/files.h"

namespace headrace::server {
namespace {

namespace fs = std::filesystem;

std::string describe_instances(const Model& model) {
  if (model.config().is_python) return "python";
  std::string devices;
  for (const Session& session : model.sessions()) {
    devices += (devices.empty() ? "" : ", ") + to_string(session.device());
  }
  return devices.empty() ? "ensemble" : devices;
}

}  // namespace

/// A load or unload that is under way or waiting.
class Repository::Change {
 public:
  /// Each takes a thread, so only so many calls may wait for one model.
  Change(Repository& repository, const std::string& name, bool is_call) : owner_(repository) {
    constexpr size_t kMost = 128;
    const std::scoped_lock lock(owner_.mutex_);
    if (is_call && owner_.changes_.count(name) >= kMost)
      refuse(Status::unavailable, "{} calls are waiting for model {} already", kMost, quote(name));
    entry_ = owner_.changes_.emplace(name, std::stop_source());
    if (owner_.cancels_all_) entry_->second.request_stop();
  }
  Change(const Change&) = delete;
  Change& operator=(const Change&) = delete;

  ~Change() {
    const std::scoped_lock lock(owner_.mutex_);
    owner_.changes_.erase(entry_);
  }

  std::stop_token cancelled() const { return entry_->second.get_token(); }

 private:
  Repository& owner_;
  std::multimap<std::string, std::stop_source>::iterator entry_;
};

/// The sole right to change one model, and so to use its record.
class Repository::Turn {
 public:
  Turn(Repository& repository, std::string name, const std::stop_token& cancelled = {},
       Patience patience = Patience::waits_for_loads)
      : owner_(repository), name_(std::move(name)) {
    std::unique_lock lock(owner_.mutex_);
    while (!owner_.busy_.insert(name_).second) {
      if (cancelled.stop_requested()) throw Refusal(python::cancelled_load());
      if (patience == Patience::cancels_loads) owner_.cancel_loads(name_);
      const TaskPool::Pause pause;
      owner_.turn_ended_.wait(lock);
    }
    record_ = &owner_.records_[name_];
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  ~Turn() {
    const bool is_known = owner_.catalog_.knows(name_);
    const std::scoped_lock lock(owner_.mutex_);
    if (!is_known) owner_.records_.erase(name_);
    owner_.busy_.erase(name_);
    owner_.turn_ended_.notify_all();
  }

  Record& record() const { return *record_; }

 private:
  Repository& owner_;
  const std::string name_;
  Record* record_;
};

Repository::Repository(const RepositoryOptions& options, Log& log, ByteBudget& pending_bytes,
                       MetricRegistry& custom_metrics)
    : options_(options),
      log_(log),
      loader_(
          {options, log, pending_bytes, custom_metrics, *this},
          [this](const EnsembleStep& step, const Scheduling& scheduling) {
            return catalog_.find(step.model, step.version, scheduling);
          },
          [this](const Model& model, const Scheduling& scheduling, Time arrived) {
            catalog_.end_earlier_sequences(model, scheduling, arrived);
          }) {}

// Python models may use the repository, and even load others, until they are destroyed.
Repository::~Repository() {
  finish_polling();
  do {
    catalog_.clear();
  } while (!loader_.wait_until_unused(std::chrono::milliseconds(100)));
}

ModelPtr Repository::find(const std::string& name, std::optional<int64_t> version,
                          const Scheduling& scheduling) {
  const Versions held =
      options_.control == ControlMode::on_demand ? load_on_demand(name) : Versions();
  return catalog_.find(name, version, scheduling);
}

bool Repository::is_ready(const std::string& name, std::optional<int64_t> version) {
  return catalog_.is_ready(name, version);
}

void Repository::load(const std::string& name, std::optional<std::string> config, Files files) {
  load(name, Upload{std::move(config), std::move(files)});
}

void Repository::unload(const std::string& name, bool with_members) {
  unload(name, Unloading{with_members});
}

std::set<std::string> Repository::list() const {
  std::set<std::string> names;
  for (const fs::path& file : options_.files) names.insert(file.stem().string());
  for (const fs::path& folder : options_.folders) {
    for (std::string& name : list_models(folder)) names.insert(std::move(name));
  }
  return names;
}

Source Repository::locate(const std::string& name) const {
  check_model_name(name);
  std::vector<fs::path> paths;
  for (const fs::path& file : options_.files) {
    if (file.stem() == name) paths.push_back(file);
  }
  for (const fs::path& folder : options_.folders) {
    std::error_code absent;
    if (fs::is_directory(folder / name, absent)) paths.push_back(folder / name);
  }
  if (paths.empty()) refuse(Status::not_found, "the repository has no model {}", quote(name));
  if (paths.size() > 1) {
    reject("both {} and {} have the name {}", quote(paths[0].string()), quote(paths[1].string()),
           quote(name));
  }
  return {name, paths.front()};
}

void Repository::start() {
  std::set<std::string> names = list();
  const std::vector<std::string>& chosen = options_.startup_models;
  if (options_.takes_load_calls() && std::ranges::count(chosen, "*") == 0) {
    names = {chosen.begin(), chosen.end()};
    for (const fs::path& file : options_.files) names.insert(file.stem().string());
  }
  for (const auto& [name, reason] : refresh_all(names)) {
    catalog_.note_problem(name, reason);
    catalog_.expect(name);
  }

  std::vector<Log::Row> rows = {{"Model", "Version", "Device", "Status"}};
  for (const ModelState& state : catalog_.states()) {
    rows.push_back({state.name, state.version ? std::to_string(*state.version) : "-",
                    state.model ? describe_instances(*state.model) : "-",
                    text("{}{}{}", state.state, state.reason.empty() ? "" : ": ", state.reason)});
  }
  log_.table(rows);
}

void Repository::poll() {
  try {
    const std::set<std::string> names = list();
    for (const ModelState& state : catalog_.states()) {
      if (!names.contains(state.name)) withdraw(state.name, Patience::cancels_loads);
    }
    std::erase_if(polled_, [&](const auto& entry) {
      return !names.contains(entry.first) && !entry.second.is_loading();
    });
    for (const std::string& name : names) poll_model(name);
  } catch (...) {
    // A repository that cannot be read, perhaps for a moment, is not an empty one.
    log_.error(current_failure().message);
  }
}

void Repository::poll_model(const std::string& name) {
  uint64_t stamp = 0;
  for (const fs::path& folder : options_.folders) stamp += read_code_stamp(folder / name);
  Polled& polled = polled_[name];
  const bool has_new_code = std::exchange(polled.code_stamp, stamp) != stamp;
  if (has_new_code) {
    const std::scoped_lock lock(mutex_);
    cancel_loads(name);
  }
  if (polled.is_loading()) return;
  polled.load = loaders_.start([this, name] {
    try {
      refresh(locate(name), Cause::repository);
    } catch (...) {
      // A new folder may be half copied, and the models that serve are no worse for it.
      catalog_.note_problem(name, current_failure().message);
    }
  });
}

void Repository::finish_polling() {
  for (const auto& [name, polled] : polled_) {
    if (polled.is_loading()) polled.load.wait();
  }
}

void Repository::cancel_loads(const std::string& name) {
  const auto [first, last] = changes_.equal_range(name);
  for (auto change = first; change != last; ++change) {
    if (change->second.request_stop()) turn_ended_.notify_all();
  }
}

void Repository::cancel_all_loads() {
  const std::scoped_lock lock(mutex_);
  cancels_all_ = true;
  for (auto& [name, change] : changes_) change.request_stop();
  turn_ended_.notify_all();
}

std::map<std::string, std::string> Repository::refresh_all(const std::set<std::string>& names) {
  std::map<std::string, std::future<void>> loads;
  for (const std::string& name : names)
    loads[name] = loaders_.start([this, name] { refresh(locate(name), Cause::repository); });
  std::map<std::string, std::string> failures;
  for (auto& [name, load] : loads) {
    try {
      load.get();
    } catch (...) {
      failures.emplace(name, current_failure().message);
    }
  }
  return failures;
}

void Repository::refresh(Source source, Cause cause, Chain ensembles) {
  const std::string& name = source.name;
  ensembles.push_back(name);
  const Change change(*this, name, cause == Cause::call);
  source.cancelled = change.cancelled();
  std::optional<Turn> turn(std::in_place, *this, name, source.cancelled);
  const bool is_asked_for = cause == Cause::repository || cause == Cause::call;
  if (is_asked_for) turn->record().asked_for = true;
  const Stamps stamps = read_stamps(source.path);
  const bool is_serving = catalog_.is_ready(name, std::nullopt);
  if (!is_asked_for && turn->record().overridden) return;
  if (cause != Cause::call && stamps == turn->record().tried) {
    if (is_serving) return;
    if (const auto& failure = turn->record().failure) throw Refusal(*failure);
  }

  std::optional<int64_t> version;
  bool is_ensemble = false;
  try {
    catalog_.begin_loading(name);
    const ConfigFile file = loader_.read_config(source);
    std::unique_lock wiring(wiring_mutex_, std::defer_lock);
    if (!file.steps().empty()) {
      is_ensemble = true;
      // Two ensembles that name each other must not wait for each other's turn.
      turn.reset();
      load_members(file, ensembles);
      turn.emplace(*this, name);
      wiring.lock();
      check_for_cycle(name, file.steps());
    }
    catalog_.publish(name, load_versions(source, file, stamps, turn->record(), version));
  } catch (...) {
    const Failure failure = current_failure();
    if (!turn) turn.emplace(*this, name);
    Record& record = turn->record();
    if (!record.failure || record.failure->message != failure.message) {
      log_.error(text("model {} failed to load: {}", quote(name), failure.message));
    }
    // An ensemble may come right without a change of its own, and memory may become free.
    const bool may_come_right =
        is_ensemble || failure.status == Status::unavailable || source.cancelled.stop_requested();
    record.tried = may_come_right || source.config ? Stamps() : stamps;
    record.failure = failure;
    catalog_.record_failure(name, version, failure.message);
    throw;
  }
  Record& record = turn->record();
  record = {stamps, stamps, std::nullopt, source.config.has_value(), record.asked_for};
}

void Repository::load_members(const ConfigFile& file, const Chain& ensembles) {
  for (const EnsembleStep& step : file.steps()) {
    if (std::ranges::count(ensembles, step.model) > 0) {
      reject("ensemble {} contains itself", quote(step.model));
    }
    try {
      refresh(locate(step.model), Cause::ensemble, ensembles);
    } catch (...) {
      // It may be serving even so: as an upload, or from before a reload that failed.
      if (!catalog_.versions(step.model).empty()) continue;
      reject("its step {} is not ready: {}", quote(step.model), current_failure().message);
    }
  }
}

/// Members that were loaded earlier are not read again, so a cycle may pass through them.
void Repository::check_for_cycle(const std::string& name,
                                 const std::vector<EnsembleStep>& steps) const {
  for (const EnsembleStep& step : steps) {
    if (step.model == name) reject("ensemble {} contains itself", quote(name));
    for (const auto& [version, member] : catalog_.versions(step.model)) {
      check_for_cycle(name, member->config().steps);
    }
  }
}

/// Versions whose files are unchanged are kept. `current` is left at the one that fails, if any.
Versions Repository::load_versions(const Source& source, const ConfigFile& file,
                                   const Stamps& stamps, const Record& record,
                                   std::optional<int64_t>& current) {
  std::vector<int64_t> available;
  for (const auto& [version, stamp] : stamps.versions) available.push_back(version);
  // An ensemble's version folder is empty, and git does not keep those.
  if (available.empty() && !file.steps().empty()) available = {1};
  if (available.empty()) reject("there is no version folder, such as 1/ for 1/model.onnx");
  const std::vector<int64_t> chosen = file.choose_versions(available);
  if (chosen.empty()) reject("version_policy allows none of the versions {}", describe(available));

  const Versions before = catalog_.versions(source.name);
  const bool same_config = !source.config && !record.overridden && file.steps().empty() &&
                           stamps.shared == record.serving.shared;
  const auto is_unchanged = [&](int64_t version) {
    const auto then = record.serving.versions.find(version);
    return then != record.serving.versions.end() && then->second == stamps.versions.at(version);
  };
  Versions versions;
  for (const int64_t version : chosen) {
    current = version;
    const auto old = before.find(version);
    const bool was_serving = old != before.end();
    if (was_serving && same_config && is_unchanged(version)) {
      versions.insert(*old);
      continue;
    }
    const Time start = Clock::now();
    const ModelPtr model =
        loader_.load(source, file, version,
                     was_serving ? old->second->statistics() : std::make_shared<Statistics>());
    log_.info(text("loaded model {} version {} ({}) in {:.2f} s", quote(source.name), version,
                   describe_instances(*model),
                   std::chrono::duration<double>(Clock::now() - start).count()));
    versions.emplace(version, model);
  }
  return versions;
}

void Repository::require_control() const {
  if (!options_.takes_load_calls()) {
    refuse(Status::unavailable, "loading and unloading need --model-control-mode=explicit");
  }
}

void Repository::load(const std::string& name, const Upload& upload) {
  require_control();
  check_model_name(name);
  if (!upload.files.empty() && !upload.config) reject("uploaded files need a 'config' too");
  const auto folder = upload.files.empty() ? nullptr : std::make_shared<TemporaryFolder>();
  for (const auto& [path, bytes] : upload.files) folder->write(path, bytes);

  Source source = folder ? Source{name, folder->path()} : locate(name);
  source.config = upload.config;
  source.upload = folder;
  try {
    refresh(source, Cause::call);
  } catch (...) {
    const Failure failure = current_failure();
    if (folder) catalog_.forget_unless_serving(name);
    reject("model {} failed to load: {}", quote(name), failure.message);
  }
}

void Repository::withdraw(const std::string& name, Patience patience, bool fails_requests) {
  const Change change(*this, name, patience == Patience::waits_for_loads);
  const Turn turn(*this, name, {}, patience);
  if (!catalog_.versions(name).empty()) log_.info(text("unloaded model {}", quote(name)));
  catalog_.withdraw(name);
  if (fails_requests) loader_.abort(name);
  turn.record() = {};
  if (!list().contains(name)) catalog_.forget_unless_serving(name);
}

bool Repository::is_used_by_an_ensemble(const std::string& name) const {
  return std::ranges::any_of(catalog_.models(), [&](const ModelPtr& model) {
    return std::ranges::count(model->config().steps, name, &EnsembleStep::model) > 0;
  });
}

void Repository::unload(const std::string& name, Unloading how) {
  require_control();
  check_model_name(name);
  const Versions versions = catalog_.versions(name);
  withdraw(name, how.by_force ? Patience::cancels_loads : Patience::waits_for_loads, how.by_force);
  if (!how.with_members) return;
  for (const auto& [version, model] : versions) {
    for (const EnsembleStep& step : model->config().steps) {
      const bool asked_for = Turn(*this, step.model).record().asked_for;
      if (!asked_for && !is_used_by_an_ensemble(step.model)) unload(step.model, how);
    }
  }
}

std::vector<ModelState> Repository::index() const {
  std::vector<ModelState> states = catalog_.states();
  for (const std::string& name : list()) {
    if (std::ranges::count(states, name, &ModelState::name) == 0) states.push_back({name});
  }
  std::ranges::stable_sort(states, {}, &ModelState::name);
  return states;
}

}  // namespace headrace::server
