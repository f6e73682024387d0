#include "repository/loader.h"

#include <algorithm>
#include <future>
#include <utility>

#include "base/os/library.h"
#include "base/os/memory.h"
#include "compat/operator_library.h"
#include "headrace/system.h"
#include "model/session_instance.h"
#include "python/instance.h"
#include "support/files.h"

namespace headrace::server {
namespace {

namespace fs = std::filesystem;

Surroundings find_cuda_gpus() {
  constexpr int kTuring = 75;
  const SystemInfo system = system_info(Device::Kind::cuda);
  Surroundings found{{}, system.cuda_problem.empty() ? "none was found" : system.cuda_problem};
  for (int index = 0; index < std::ssize(system.gpus); ++index) {
    if (system.gpus[index].compute_capability >= kTuring) found.gpus.push_back(index);
  }
  // A problem is that of the first card if it is too old, and else that of all.
  if (!system.cuda_problem.empty() && std::ranges::count(found.gpus, 0) > 0) found.gpus.clear();
  return found;
}

// Only those of the best type, since a laptop's integrated GPU would hold back its card.
Surroundings find_vulkan_gpus() {
  const SystemInfo system = system_info(Device::Kind::vulkan);
  Surroundings found{{}, system.vulkan_problem, Device::Kind::vulkan};
  if (!system.vulkan_problem.empty()) return found;
  const std::vector<SystemInfo::VulkanDevice>& devices = system.vulkan_devices;
  for (int index = 0; index < std::ssize(devices); ++index) {
    if (devices[index].problem.empty() && devices[index].type == devices.front().type)
      found.gpus.push_back(index);
  }
  return found;
}

Surroundings find_gpus(GpuApi api) {
  if (api == GpuApi::vulkan) return find_vulkan_gpus();
  Surroundings found = find_cuda_gpus();
  const bool may_take_vulkan = api == GpuApi::automatic && found.gpus.empty();
  return may_take_vulkan && default_device().kind == Device::Kind::vulkan ? find_vulkan_gpus()
                                                                          : found;
}

fs::path find_model_file(const Source& source, const ConfigFile& file, int64_t version) {
  if (!fs::is_directory(source.path)) return source.path;
  const fs::path path = path_within(source.path / std::to_string(version), file.model_filename());
  // A model with external data may be a folder.
  return fs::is_directory(path) ? path / "model.onnx" : path;
}

}  // namespace

Loader::Loader(const python::Host& host, FindMember find_member,
               Model::SequenceStarted sequence_started)
    : host_(host),
      find_member_(std::move(find_member)),
      sequence_started_(std::move(sequence_started)),
      machine_(find_gpus(options_.gpu_api)),
      cpu_threads_(make_thread_pool(options_.cpu_threads)),
      cache_(options_.cache_bytes) {}

bool Loader::wait_until_unused(Duration longest) {
  std::unique_lock lock(mutex_);
  return destroyed_.wait_for(lock, longest,
                             [this] { return alive_.empty() && being_destroyed_ == 0; });
}

Surroundings Loader::surroundings_of(const Source& source) const {
  Surroundings surroundings = machine_;
  std::error_code error;
  bool has_onnx_file = false;
  for (fs::directory_iterator it(source.path, error); it != end(it); it.increment(error)) {
    if (!parse_number<int64_t>(it->path().filename().string())) continue;
    has_onnx_file |= fs::exists(it->path() / "model.onnx", error);
    surroundings.has_python_file |= fs::exists(it->path() / "model.py", error);
  }
  surroundings.has_python_file &= !has_onnx_file;
  return surroundings;
}

ConfigFile Loader::read_pbtxt(const Source& source) const {
  std::string pbtxt = text("max_batch_size: {}", options_.file_batch_size);
  if (fs::is_directory(source.path)) {
    const fs::path named = source.path / "configs" / (options_.config_name + ".pbtxt");
    const fs::path path = fs::exists(named) ? named : source.path / "config.pbtxt";
    pbtxt = fs::exists(path) || !options_.auto_complete ? read_text_file(path) : "";
  }
  return {source.name, pbtxt, ConfigFile::Syntax::pbtxt, surroundings_of(source)};
}

/// A load call may name only the code that the repository's own configuration does.
void Loader::refuse_new_code(const Source& source, const ConfigFile& file) const {
  const auto references = file.code_references();
  if (references.empty() || options_.allow_code_upload) return;
  const auto known = source.upload ? decltype(references)() : read_pbtxt(source).code_references();
  for (const auto& reference : references) {
    if (std::ranges::count(known, reference) > 0) continue;
    reject(
        "a load call cannot name {} ({}), since that is code; "
        "put it in the repository, or start the server with --allow-code-upload",
        reference.first, quote(reference.second));
  }
}

ConfigFile Loader::read_config(const Source& source) const {
  ConfigFile file = source.config ? ConfigFile(source.name, *source.config,
                                               ConfigFile::Syntax::json, surroundings_of(source))
                                  : read_pbtxt(source);
  if (source.config) refuse_new_code(source, file);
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
  if (load == nullptr) reject("{} is not headrace's", quote(options_.ort_library.string()));
  for (const fs::path& library : libraries) load(library, operators);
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
  if (!file.steps().empty()) return load_ensemble(source, file, std::move(parts));
  if (file.is_python()) return await_python(source, file, std::move(parts));
  return load_onnx(source, file, std::move(parts));
}

ModelPtr Loader::load_onnx(const Source& source, const ConfigFile& file, Model::Parts parts) {
  const std::vector<InstanceGroup> groups = open_sessions(source, file, parts.version);
  for (const InstanceGroup& group : groups) parts.sessions.push_back(group.session);
  const Session& session = groups.front().session;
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
  const std::vector<WarmupSample> samples = std::exchange(parts.config.warmup, {});
  for (const Session& each : parts.sessions) {
    SessionInstance instance(parts.config, each);
    warm_up(parts.config, samples, instance);
    if (each.device() != Device::cpu()) prepare_batch_sizes(parts.config, samples, each);
  }
  return make_model(std::move(parts), [&](const ModelConfig& config, Statistics& statistics) {
    return make_batcher(config, statistics, groups, options_.max_queue_size);
  });
}

/// A model's own code may hang, and must not then keep other models from loading.
ModelPtr Loader::await_python(const Source& source, const ConfigFile& file, Model::Parts parts) {
  std::future<ModelPtr> model =
      std::async(std::launch::async, [&] { return load_python(source, file, std::move(parts)); });
  const std::chrono::seconds patience(options_.python.cancel_timeout_seconds);
  if (model.wait_for(patience) == std::future_status::ready) return model.get();
  log_.warning(text("model {} is still loading after {} s", quote(source.name), patience.count()));
  const TaskPool::Pause pause;
  return model.get();
}

ModelPtr Loader::load_python(const Source& source, ConfigFile file, Model::Parts parts) {
  python::Launch launch{source.name, parts.version, fs::absolute(source.path)};
  launch.file = path_within(launch.folder / std::to_string(parts.version), file.model_filename());
  if (!fs::is_regular_file(launch.file)) reject("there is no file {}", quote(launch.file.string()));
  launch.takes_gpu_inputs = file.parameter("FORCE_CPU_ONLY_INPUT_TENSORS") == "no";
  launch.load_cancelled = source.cancelled;
  if (source.upload) launch.temporary_folders.push_back(source.upload);
  interpreters_.choose_for(launch, file.parameter("EXECUTION_ENV_PATH"));

  python::Starter starter(std::move(launch), host_);
  if (options_.auto_complete) {
    if (const std::optional<std::string> completed = starter.auto_complete(file.to_json()))
      file = ConfigFile(source.name, *completed, ConfigFile::Syntax::json, machine_);
  }
  parts.config = file.complete({}, {}, source.path);
  const std::vector<WarmupSample> samples = std::exchange(parts.config.warmup, {});
  return make_model(std::move(parts), [&](const ModelConfig& config, Statistics& statistics) {
    auto instances = starter.start(config, to_json(*config.message), file.python_placements());
    for (const auto& instance : instances) {
      const std::stop_callback guard(source.cancelled, [&] { instance->abort(); });
      warm_up(config, samples, *instance);
    }
    if (source.cancelled.stop_requested()) throw Refusal(python::cancelled_load());
    return make_batcher(config, statistics, std::move(instances), options_.max_queue_size);
  });
}

ModelPtr Loader::load_ensemble(const Source& source, const ConfigFile& file, Model::Parts parts) {
  parts.config = file.complete({}, {}, source.path);
  parts.config.warmup.clear();
  complete_ensemble(parts.config, find_member_);
  return make_model(std::move(parts), [&](const ModelConfig& config, Statistics& statistics) {
    return make_ensemble(config, statistics, find_member_, options_.max_queue_size);
  });
}

ModelPtr Loader::make_model(Model::Parts parts, const Model::MakeScheduler& make_scheduler) {
  if (parts.config.cache_responses && !cache_.enabled()) {
    parts.config.cache_responses = false;
    log_.warning(
        text("model {}: response_cache has no effect without --cache-config local,size=BYTES",
             quote(parts.config.name)));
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
