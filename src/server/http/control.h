#pragma once

#include "http/api.h"
#include "support/json_reader.h"

/// The routes other than inference: each turns its path and JSON into a call of
/// protocol/control.h, and the answer into JSON.
namespace headrace::server::routes {

using Answer = HttpResponse(Server&, const Subject&, const Json& body);

Answer server_metadata, server_live, server_ready;
Answer model_metadata, model_ready, model_config, model_statistics;
Answer repository_index, load_model, unload_model;
Answer system_memory_status, register_system_memory, unregister_system_memory;
Answer cuda_memory_status, register_cuda_memory, unregister_cuda_memory;
Answer log_settings, trace_settings;

}  // namespace headrace::server::routes
