#pragma once

#include "http/api.h"
#include "support/json_reader.h"

/// The routes other than inference: each turns its path and JSON into a call of
/// protocol/control.h, and the answer into JSON.
namespace headrace::server::routes {

using Handler = HttpResponse(Server&, const Subject&, const Json& body);

Handler server_metadata, server_live, server_ready;
Handler model_metadata, model_ready, model_config, model_statistics;
Handler repository_index, load_model, unload_model;
Handler system_memory_status, register_system_memory, unregister_system_memory;
Handler cuda_memory_status, register_cuda_memory, unregister_cuda_memory;
Handler log_settings;
Handler unsupported;

}  // namespace headrace::server::routes
