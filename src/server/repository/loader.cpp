#include "repository/loader.h"

#include <utility>

#include "base/os/memory.h"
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
  destroyed_.wait(lock, [this] { return alive_ == 0; });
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
  for (const std::string& field : file.ignored_fields()) {
    log_.warning(text("model {}: {} has no effect", quote(source.name), field));
  }
  return file;
}

std::vector<InstanceGroup> Loader::open_sessions(const fs::path& model,
                                                 const ConfigFile& file) const {
  std::vector<InstanceGroup> groups;
  for (const Placement& placement : file.placements()) {
    const SessionOptions options{.device = placement.device, .thread_pool = cpu_threads_};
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
    groups = open_sessions(find_model_file(source, file, version), file);
    for (const InstanceGroup& group : groups) parts.sessions.push_back(group.session);
    const Session& session = parts.sessions.front();
    // Nothing says that a bare file's first axis is a batch, so only the command line can.
    const Completion completion =
        fs::is_directory(source.path)
            ? Completion{options_.auto_complete, options_.default_batch_size}
            : Completion{};
    parts.config = file.complete({session.inputs(), session.defaulted_inputs(), session.outputs()},
                                 completion, source.path);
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
      return make_ensemble(config, counted, find_member_);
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

/// The last reference often goes on one of the model's own threads, which cannot join itself.
ModelPtr Loader::adopt(std::unique_ptr<Model> model) {
  const auto destroy = [this](Model* unused) {
    delete unused;
    os::trim_heap();
    const std::scoped_lock lock(mutex_);
    --alive_;
    destroyed_.notify_all();
  };
  const std::scoped_lock lock(mutex_);
  ++alive_;
  return {model.release(), [this, destroy](Model* unused) {
            destroyer_.post([destroy, unused] { destroy(unused); });
          }};
}

}  // namespace headrace::server
