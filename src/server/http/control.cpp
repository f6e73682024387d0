#include "http/control.h"

#include "protocol/control.h"
#include "support/protobuf_json.h"

namespace headrace::server::routes {

using namespace inference;

namespace {

template <class Request>
Request named(const Subject& subject) {
  Request request;
  if constexpr (requires { request.model_name(); }) {
    request.set_model_name(subject.name);
  } else {
    request.set_name(subject.name);
  }
  if constexpr (requires { request.version(); }) request.set_version(subject.version);
  return request;
}

HttpResponse respond_with(const google::protobuf::Message& message) {
  JsonWriter json;
  write_message(json, message);
  return json_response(json.finish());
}

template <class Regions>
HttpResponse respond_with_regions(const Regions& regions) {
  std::map<std::string, const google::protobuf::Message*> sorted;
  for (const auto& [name, region] : regions) sorted.emplace(name, &region);
  JsonWriter json;
  json.array([&] {
    for (const auto& [name, region] : sorted) write_message(json, *region);
  });
  return json_response(json.finish());
}

/// Triton says no with 400.
HttpResponse yes_or_no(bool yes) { return {yes ? 200 : 400}; }

std::string from_base64(const Json& value, std::string_view what) {
  std::optional<std::string> bytes = decode_base64(as_string(value, what));
  if (!bytes) reject("{} is not valid base64", quote(what));
  return std::move(*bytes);
}

template <class Request>
Request with_parameters(const Subject& subject, const Json& body) {
  auto request = named<Request>(subject);
  const Json* parameters = find(body, "parameters");
  if (parameters == nullptr) return request;
  for (const auto& [key, value] : as_object(*parameters, "parameters").GetObject()) {
    const std::string name(as_string(key, "a key"));
    ModelRepositoryParameter& parameter = (*request.mutable_parameters())[name];
    if (value.IsBool()) {
      parameter.set_bool_param(value.GetBool());
    } else if (name.starts_with("file:")) {
      parameter.set_bytes_param(from_base64(value, name));
    } else if (value.IsString()) {
      parameter.set_string_param(std::string(as_string(value, name)));
    }
  }
  return request;
}

}  // namespace

HttpResponse server_metadata(Server& server, const Subject& /*subject*/, const Json& /*body*/) {
  return respond_with(answer(server, ServerMetadataRequest()));
}

HttpResponse server_live(Server& server, const Subject& /*subject*/, const Json& /*body*/) {
  return yes_or_no(server.is_live());
}

HttpResponse server_ready(Server& server, const Subject& /*subject*/, const Json& /*body*/) {
  return yes_or_no(server.is_ready());
}

HttpResponse model_metadata(Server& server, const Subject& model, const Json& /*body*/) {
  return respond_with(answer(server, named<ModelMetadataRequest>(model)));
}

HttpResponse model_ready(Server& server, const Subject& model, const Json& /*body*/) {
  return yes_or_no(answer(server, named<ModelReadyRequest>(model)).ready());
}

HttpResponse model_config(Server& server, const Subject& model, const Json& /*body*/) {
  return respond_with(answer(server, named<ModelConfigRequest>(model)).config());
}

HttpResponse model_statistics(Server& server, const Subject& model, const Json& /*body*/) {
  return respond_with(answer(server, named<ModelStatisticsRequest>(model)));
}

HttpResponse repository_index(Server& server, const Subject& /*subject*/, const Json& body) {
  RepositoryIndexRequest request;
  if (const Json* ready = find(body, "ready")) request.set_ready(as_bool(*ready, "ready"));
  const RepositoryIndexResponse index = answer(server, request);
  JsonWriter json;
  json.array([&] {
    for (const auto& model : index.models()) {
      json.object([&] {
        json.key("name").value(model.name());
        if (!model.version().empty()) json.key("version").value(model.version());
        if (!model.state().empty()) json.key("state").value(model.state());
        if (!model.reason().empty()) json.key("reason").value(model.reason());
      });
    }
  });
  return json_response(json.finish());
}

HttpResponse load_model(Server& server, const Subject& model, const Json& body) {
  answer(server, with_parameters<RepositoryModelLoadRequest>(model, body));
  return {};
}

HttpResponse unload_model(Server& server, const Subject& model, const Json& body) {
  answer(server, with_parameters<RepositoryModelUnloadRequest>(model, body));
  return {};
}

HttpResponse system_memory_status(Server& server, const Subject& region, const Json& /*body*/) {
  return respond_with_regions(
      answer(server, named<SystemSharedMemoryStatusRequest>(region)).regions());
}

HttpResponse register_system_memory(Server& server, const Subject& region, const Json& body) {
  const Json* offset = find(body, "offset");
  server.shared_memory.register_system(region.name,
                                       std::string(as_string(require(body, "key"), "key")),
                                       offset ? as_unsigned(*offset, "offset") : 0,
                                       as_unsigned(require(body, "byte_size"), "byte_size"));
  return {};
}

HttpResponse unregister_system_memory(Server& server, const Subject& region, const Json& /*body*/) {
  server.shared_memory.unregister(Device::Kind::cpu, region.name);
  return {};
}

HttpResponse cuda_memory_status(Server& server, const Subject& region, const Json& /*body*/) {
  return respond_with_regions(
      answer(server, named<CudaSharedMemoryStatusRequest>(region)).regions());
}

HttpResponse register_cuda_memory(Server& server, const Subject& region, const Json& body) {
  const Json& handle = as_object(require(body, "raw_handle"), "raw_handle");
  server.shared_memory.register_cuda(
      region.name, from_base64(require(handle, "b64"), "b64"),
      static_cast<int64_t>(as_unsigned(require(body, "device_id"), "device_id")),
      as_unsigned(require(body, "byte_size"), "byte_size"));
  return {};
}

HttpResponse unregister_cuda_memory(Server& server, const Subject& region, const Json& /*body*/) {
  server.shared_memory.unregister(Device::Kind::cuda, region.name);
  return {};
}

HttpResponse log_settings(Server& server, const Subject& /*subject*/, const Json& body) {
  LogSettingsRequest request;
  for (const auto& [key, value] : body.GetObject()) {
    auto& setting = (*request.mutable_settings())[std::string(as_string(key, "a key"))];
    if (value.IsBool()) setting.set_bool_param(value.GetBool());
    if (value.IsUint()) setting.set_uint32_param(value.GetUint());
    if (value.IsString()) setting.set_string_param(value.GetString());
  }
  const LogSettingsResponse response = answer(server, request);
  JsonWriter json;
  json.object([&] {
    for (const auto& [name, setting] : response.settings()) {
      json.key(name);
      if (setting.has_bool_param()) json.value(setting.bool_param());
      if (setting.has_uint32_param()) json.value(setting.uint32_param());
      if (setting.has_string_param()) json.value(setting.string_param());
    }
  });
  return json_response(json.finish());
}

HttpResponse trace_settings(Server& server, const Subject& model, const Json& body) {
  auto request = named<TraceSettingRequest>(model);
  for (const auto& [key, value] : body.GetObject()) {
    const std::string name(as_string(key, "a key"));
    auto& setting = (*request.mutable_settings())[name];
    if (value.IsArray()) {
      for (const Json& item : value.GetArray())
        setting.add_value(std::string(as_string(item, name)));
    } else if (!value.IsNull()) {
      setting.add_value(value.IsInt64() ? std::to_string(value.GetInt64())
                                        : std::string(as_string(value, name)));
    }
  }
  const TraceSettingResponse response = answer(server, request);
  JsonWriter json;
  json.object([&] {
    for (const auto& [name, setting] : response.settings()) {
      if (name == "trace_level") {
        json.key(name).values(setting.value());
      } else {
        json.key(name).value(setting.value(0));
      }
    }
  });
  return json_response(json.finish());
}

}  // namespace headrace::server::routes
