#include "repository/loader.h"

#include <utility>

#include "base/os/library.h"
#include "base/os/memory.h"
#include "compat/operator_library.h"
#include "headrace/system.h"
#include "support/files.h"

namespace headrace::server {
namespace {

namespace fs = std::filesystem;

Gpus find_gpus() {
  const SystemInfo system = system_info();
  if (!system.cuda_problem.empty()) return {0, system.cuda_problem};
  return {static_cast<int>(system.gpus.size()), "none was found"};
}

fs::path find_model_file(const Source& source, const ConfigFile& file, int64_t version) {
  if (!fs::is_directory(source.path)) return source.path;
  const fs::path path = path_within(source.path / std::to_string(version), file.model_filename());
  // A model with external data may be a folder.
  return fs::is_directory(path) ? path / "model.onnx" : path;
}

}  // namespace

Loader::Loader(const RepositoryOptions& options, Log& log, FindMember find_member,
               Model::SequenceStarted sequence_started)
    : options_(options),
      log_(log),
      find_member_(std::move(find_member)),
      sequence_started_(std::move(sequence_started)),
      gpus_(find_gpus()),
      cpu_threads_(make_thread_pool(options.cpu_threads)),
      cache_(options.cache_bytes) {}

Loader::~Loader() {
  std::unique_lock lock(mutex_);
  destroyed_.wait(lock, [this] { return alive_.empty() && being_destroyed_ == 0; });
}

ConfigFile Loader::read_config(const Source& source) const {
  using Syntax = ConfigFile::Syntax;
  const auto read_pbtxt = [&]() -> std::string {
    if (!fs::is_directory(source.path)) return text("max_batch_size: {}", options_.file_batch_size);
    const fs::path named = source.path / "configs" / (options_.config_name + ".pbtxt");
    const fs::path path = fs::exists(named) ? named : source.path / "config.pbtxt";
    return fs::exists(path) || !options_.auto_complete ? read_text_file(path) : "";
  };
  ConfigFile file = source.config ? ConfigFile(source.name, *source.config, Syntax::json, gpus_)
                                  : ConfigFile(source.name, read_pbtxt(), Syntax::pbtxt, gpus_);
  if (source.config && !file.operator_libraries().empty()) {
    reject(
        "a load call cannot name an op_library_filename, since a library is code; "
        "name it in the repository's config.pbtxt, or with --op-library");
  }
  for (const std::string& field : file.ignored_fields()) {
    log_.warning(text("model {}: {} has no effect", quote(source.name), field));
  }
  return file;
}

std::vector<CustomOperator> Loader::load_operators(const Source& source,
                                                   const ConfigFile& file) const {
  std::vector<fs::path> libraries = options_.operator_libraries;
  for (const std::string& name : file.operator_libraries())
    libraries.push_back(fs::absolute(source.path / name));
  std::vector<CustomOperator> operators;
  if (libraries.empty()) return operators;
  // Such a library is written against ONNX Runtime's C API, which only the stand-in has.
  const auto load =
      os::Library::open(options_.ort_library)
          .function<decltype(&headrace_load_operator_library)>("headrace_load_operator_library");
  if (load == nullptr) reject("{} is not headrace's", quote(options_.ort_library.native()));
  for (const fs::path& library : libraries) load(library.c_str(), operators);
  return operators;
}

std::vector<InstanceGroup> Loader::open_sessions(const Source& source, const ConfigFile& file,
                                                 int64_t version) const {
  const fs::path model = find_model_file(source, file, version);
  SessionOptions options{.thread_pool = cpu_threads_,
                         .custom_operators = load_operators(source, file)};
  std::vector<InstanceGroup> groups;
  for (const Placement& placement : file.placements()) {
    options.device = placement.device;
    groups.push_back(
        {Session::from_file(model, file.apply_parameters(options)), placement.instances});
  }
  return groups;
}

ModelPtr Loader::load(const Source& source, const ConfigFile& file, int64_t version,
                      std::shared_ptr<Statistics> statistics) {
  Model::Parts parts{{}, version, {}, std::move(statistics), sequence_started_};
  Model::MakeScheduler make_scheduler;
  std::vector<InstanceGroup> groups;
  if (file.steps().empty()) {
    groups = open_sessions(source, file, version);
    for (const InstanceGroup& group : groups) parts.sessions.push_back(group.session);
    const Session& session = parts.sessions.front();
    // Nothing says that a bare file's first axis is a batch, so only the command line can.
    Completion completion = fs::is_directory(source.path)
                                ? Completion{options_.auto_complete, options_.default_batch_size}
                                : Completion{};
    std::optional<RowMixing> mixing;
    completion.row_mixing = [&] { return mixing.emplace(session.row_mixing()); };
    parts.config = file.complete({session.inputs(), session.defaulted_inputs(), session.outputs()},
                                 completion, source.path);
    if (mixing) report_batch_axis(parts.config, *mixing);
    for (const TensorInfo& output : session.outputs()) {
      if (!wire_name(output.dtype).empty()) continue;
      log_.warning(text("model {}: output {} is left out, since the protocol cannot carry {}",
                        quote(source.name), quote(output.name), onnx_type_name(output)));
    }
    warm_up(parts.config, groups);
    make_scheduler = [&](const ModelConfig& config, Statistics& counted) {
      return make_batcher(config, counted, groups, options_.max_queue_size);
    };
  } else {
    parts.config = file.complete({}, {}, source.path);
    check_ensemble(parts.config, find_member_);
    make_scheduler = [&](const ModelConfig& config, Statistics& counted) {
      return make_ensemble(config, counted, find_member_, options_.max_queue_size);
    };
  }
  parts.config.warmup.clear();
  if (parts.config.cache_responses && !cache_.enabled()) {
    parts.config.cache_responses = false;
    log_.warning(
        text("model {}: response_cache has no effect without --cache-config local,size=BYTES",
             quote(source.name)));
  }
  return adopt(std::make_unique<Model>(std::move(parts), cache_, make_scheduler));
}

void Loader::report_batch_axis(const ModelConfig& config, RowMixing mixing) const {
  constexpr std::string_view kIfItIs = "If it is a batch, set max_batch_size in config.pbtxt";
  const std::string model = "model " + quote(config.name);
  if (mixing == RowMixing::some) {
    log_.info(
        text("{}: the first axis is not taken for a batch, since the model mixes rows along it. {}",
             model, kIfItIs));
  } else if (config.batch_rule.max_rows > 1 || mixing == RowMixing::none) {
    log_.info(
        text("{}: the first axis is taken for a batch of up to {}", model, config.max_batch_size));
  } else {
    log_.info(
        text("{}: the first axis is taken for a batch of up to {}, but each request runs alone, "
             "since the model may mix rows along it. {}",
             model, config.max_batch_size, kIfItIs));
  }
}

void Loader::abort(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  const auto [first, last] = alive_.equal_range(name);
  for (auto entry = first; entry != last; ++entry) entry->second->scheduler().abort();
}

/// The last reference often goes on one of the model's own threads, which cannot join itself.
ModelPtr Loader::adopt(std::unique_ptr<Model> model) {
  std::unique_lock lock(mutex_);
  const auto entry = alive_.emplace(model->config().name, model.get());
  lock.unlock();
  const auto destroy = [this, entry] {
    std::unique_lock destroying(mutex_);
    const Model* unused = alive_.extract(entry).mapped();
    ++being_destroyed_;
    destroying.unlock();
    delete unused;
    os::trim_heap();
    destroying.lock();
    --being_destroyed_;
    destroyed_.notify_all();
  };
  return {model.release(), [this, destroy](Model*) { destroyer_.post(destroy); }};
}

}  // namespace headrace::server
