#include "protocol/control.h"

#include <array>
#include "encoding/utf8.h"

namespace headrace::server {

using namespace inference;

namespace {

ModelPtr find_model(const Server& server, const std::string& name, const std::string& version) {
  return server.repository.catalog().find(name, parse_version(version));
}

void describe_tensor(const server::ModelConfig& config, const TensorSpec& spec,
                     ModelMetadataResponse::TensorMetadata& tensor) {
  tensor.set_name(spec.name);
  tensor.set_datatype(std::string(wire_name(spec.dtype)));
  for (const int64_t size : config.with_batch_axis(spec.dims.value_or(Shape{-1})))
    tensor.add_shape(size);
}

void set(StatisticDuration* duration, const Tally& tally) {
  duration->set_count(tally.count);
  duration->set_ns(tally.nanoseconds);
}

template <class Message>
void set_compute(Message& message, const ComputeTallies& tallies) {
  set(message.mutable_compute_input(), tallies.input);
  set(message.mutable_compute_infer(), tallies.infer);
  set(message.mutable_compute_output(), tallies.output);
}

void describe_statistics(const Model& model, ModelStatistics& message) {
  const Counters counters = model.statistics()->counters();
  message.set_name(model.config().name);
  message.set_version(std::to_string(model.version()));
  message.set_last_inference(counters.last_request_ms);
  message.set_inference_count(counters.rows);
  message.set_execution_count(counters.executions);

  InferStatistics& requests = *message.mutable_inference_stats();
  set(requests.mutable_success(), counters.success);
  set(requests.mutable_fail(), counters.fail);
  set(requests.mutable_queue(), counters.queue);
  set(requests.mutable_cache_hit(), counters.cache_hit);
  set(requests.mutable_cache_miss(), counters.cache_miss);
  set_compute(requests, counters.compute);

  for (const auto& [rows, tallies] : counters.by_batch_size) {
    InferBatchStatistics& batch = *message.add_batch_stats();
    batch.set_batch_size(rows);
    set_compute(batch, tallies);
  }
  for (const Session& session : model.sessions()) {
    inference::MemoryUsage& usage = *message.add_memory_usage();
    usage.set_type(session.device() == Device::cpu() ? "CPU" : "GPU");
    usage.set_id(session.device().index);
    usage.set_byte_size(session.memory().total());
  }
}

constexpr std::array<std::pair<const char*, bool LogSettings::*>, 3> kLogLevels = {{
    {"log_info", &LogSettings::info},
    {"log_warning", &LogSettings::warning},
    {"log_error", &LogSettings::error},
}};

void change(LogSettings& settings, const std::string& name,
            const LogSettingsRequest::SettingValue& value) {
  const auto require = [&](bool has_type, std::string_view type) {
    if (!has_type) reject("the setting {} must be {}", quote(name), type);
  };
  for (const auto& [level, enabled] : kLogLevels) {
    if (name != level) continue;
    require(value.has_bool_param(), "true or false");
    settings.*enabled = value.bool_param();
    return;
  }
  if (name == "log_verbose_level") {
    require(value.has_uint32_param(), "an integer that is not negative");
    settings.verbosity = value.uint32_param();
  } else if (name == "log_format") {
    require(value.has_string_param(), "a string");
    settings.format = parse_log_format(value.string_param());
  } else if (name == "log_file") {
    reject("only the command line can set the log file");
  } else {
    reject("there is no log setting {}", quote(name));
  }
}

}  // namespace

ServerLiveResponse answer(Server& server, const ServerLiveRequest& /*request*/) {
  ServerLiveResponse response;
  response.set_live(server.is_live());
  return response;
}

ServerReadyResponse answer(Server& server, const ServerReadyRequest& /*request*/) {
  ServerReadyResponse response;
  response.set_ready(server.is_ready());
  return response;
}

ModelReadyResponse answer(Server& server, const ModelReadyRequest& request) {
  ModelReadyResponse response;
  response.set_ready(
      !server.leaving && server.is_live() &&
      server.repository.catalog().is_ready(request.name(), parse_version(request.version())));
  return response;
}

ServerMetadataResponse answer(Server& server, const ServerMetadataRequest& /*request*/) {
  ServerMetadataResponse response;
  response.set_name(as_utf8(server.options.id));
  response.set_version(HEADRACE_VERSION);
  for (const char* extension :
       {"classification", "sequence", "model_repository", "model_repository(unload_dependents)",
        "schedule_policy", "model_configuration", "system_shared_memory", "cuda_shared_memory",
        "binary_tensor_data", "parameters", "statistics", "trace", "logging"}) {
    response.add_extensions(extension);
  }
  return response;
}

ModelMetadataResponse answer(Server& server, const ModelMetadataRequest& request) {
  const ModelPtr model = find_model(server, request.name(), request.version());
  const server::ModelConfig& config = model->config();
  ModelMetadataResponse response;
  response.set_name(config.name);
  response.set_platform(config.is_python ? "python" : config.message->platform());
  for (const auto& [version, sibling] : server.repository.catalog().versions(config.name)) {
    if (request.version().empty() || version == model->version())
      response.add_versions(std::to_string(version));
  }
  for (const TensorSpec& spec : config.inputs)
    describe_tensor(config, spec, *response.add_inputs());
  for (const TensorSpec& spec : config.outputs)
    describe_tensor(config, spec, *response.add_outputs());
  return response;
}

ModelConfigResponse answer(Server& server, const ModelConfigRequest& request) {
  ModelConfigResponse response;
  *response.mutable_config() =
      *find_model(server, request.name(), request.version())->config().message;
  return response;
}

ModelStatisticsResponse answer(Server& server, const ModelStatisticsRequest& request) {
  const ModelPtr named =
      request.name().empty() ? nullptr : find_model(server, request.name(), request.version());
  ModelStatisticsResponse response;
  for (const ModelPtr& model : server.repository.catalog().models()) {
    if (named && (model->config().name != request.name() ||
                  (!request.version().empty() && model->version() != named->version()))) {
      continue;
    }
    describe_statistics(*model, *response.add_model_stats());
  }
  return response;
}

TraceSettingResponse answer(Server& server, const TraceSettingRequest& request) {
  if (!request.model_name().empty()) find_model(server, request.model_name(), "");
  Tracer::Settings changes;
  for (const auto& [name, setting] : request.settings())
    changes[name] = {setting.value().begin(), setting.value().end()};
  TraceSettingResponse response;
  for (const auto& [name, values] : server.tracer.change(request.model_name(), changes)) {
    for (const std::string& value : values)
      (*response.mutable_settings())[name].add_value(as_utf8(value));
  }
  return response;
}

LogSettingsResponse answer(Server& server, const LogSettingsRequest& request) {
  LogSettings settings = server.log.settings();
  for (const auto& [name, value] : request.settings()) change(settings, name, value);
  if (!request.settings().empty()) server.log.change(settings);

  LogSettingsResponse response;
  auto& values = *response.mutable_settings();
  for (const auto& [level, enabled] : kLogLevels) values[level].set_bool_param(settings.*enabled);
  values["log_file"].set_string_param(as_utf8(settings.file));
  values["log_verbose_level"].set_uint32_param(settings.verbosity);
  values["log_format"].set_string_param(std::string(name_of(settings.format)));
  return response;
}

RepositoryIndexResponse answer(Server& server, const RepositoryIndexRequest& request) {
  RepositoryIndexResponse response;
  for (const ModelState& state : server.repository.index()) {
    if (request.ready() && !state.model) continue;
    RepositoryIndexResponse::ModelIndex& row = *response.add_models();
    row.set_name(as_utf8(state.name));
    if (state.version) row.set_version(std::to_string(*state.version));
    row.set_state(std::string(state.state));
    row.set_reason(as_utf8(state.reason));
  }
  return response;
}

RepositoryModelLoadResponse answer(Server& server, const RepositoryModelLoadRequest& request) {
  constexpr std::string_view kFile = "file:";
  Upload upload;
  for (const auto& [name, value] : request.parameters()) {
    if (name == "config" && value.has_string_param()) {
      upload.config = value.string_param();
    } else if (name.starts_with(kFile) && value.has_bytes_param()) {
      upload.files.emplace(name.substr(kFile.size()), value.bytes_param());
    } else {
      reject("a load takes 'config', a string, and 'file:PATH', bytes; not this {}", quote(name));
    }
  }
  server.repository.load(request.model_name(), upload);
  return {};
}

RepositoryModelUnloadResponse answer(Server& server, const RepositoryModelUnloadRequest& request) {
  Unloading how;
  for (const auto& [name, value] : request.parameters()) {
    if ((name != "unload_dependents" && name != "force") || !value.has_bool_param()) {
      reject("an unload takes 'unload_dependents' and 'force', true or false; not this {}",
             quote(name));
    }
    (name == "force" ? how.by_force : how.with_members) = value.bool_param();
  }
  server.repository.unload(request.model_name(), how);
  return {};
}

SystemSharedMemoryStatusResponse answer(Server& server,
                                        const SystemSharedMemoryStatusRequest& request) {
  SystemSharedMemoryStatusResponse response;
  for (const auto& region : server.shared_memory.describe(Device::Kind::cpu, request.name())) {
    auto& status = (*response.mutable_regions())[region.name];
    status.set_name(region.name);
    status.set_key(region.key);
    status.set_offset(region.offset);
    status.set_byte_size(region.size);
  }
  return response;
}

SystemSharedMemoryRegisterResponse answer(Server& server,
                                          const SystemSharedMemoryRegisterRequest& request) {
  server.shared_memory.register_system(request.name(), request.key(), request.offset(),
                                       request.byte_size());
  return {};
}

SystemSharedMemoryUnregisterResponse answer(Server& server,
                                            const SystemSharedMemoryUnregisterRequest& request) {
  server.shared_memory.unregister(Device::Kind::cpu, request.name());
  return {};
}

CudaSharedMemoryStatusResponse answer(Server& server,
                                      const CudaSharedMemoryStatusRequest& request) {
  CudaSharedMemoryStatusResponse response;
  for (const auto& region : server.shared_memory.describe(Device::Kind::cuda, request.name())) {
    auto& status = (*response.mutable_regions())[region.name];
    status.set_name(region.name);
    status.set_device_id(region.device.index);
    status.set_byte_size(region.size);
  }
  return response;
}

CudaSharedMemoryRegisterResponse answer(Server& server,
                                        const CudaSharedMemoryRegisterRequest& request) {
  server.shared_memory.register_cuda(request.name(), request.raw_handle(), request.device_id(),
                                     request.byte_size());
  return {};
}

CudaSharedMemoryUnregisterResponse answer(Server& server,
                                          const CudaSharedMemoryUnregisterRequest& request) {
  server.shared_memory.unregister(Device::Kind::cuda, request.name());
  return {};
}

}  // namespace headrace::server
