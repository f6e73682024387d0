#pragma once

#include "control.pb.h"
#include "protocol/server.h"

namespace headrace::server {

// Every call but inference, for both protocols. Each throws what the client should be told.

inference::ServerLiveResponse answer(Server&, const inference::ServerLiveRequest&);
inference::ServerReadyResponse answer(Server&, const inference::ServerReadyRequest&);
inference::ModelReadyResponse answer(Server&, const inference::ModelReadyRequest&);
inference::ServerMetadataResponse answer(Server&, const inference::ServerMetadataRequest&);
inference::ModelMetadataResponse answer(Server&, const inference::ModelMetadataRequest&);
inference::ModelConfigResponse answer(Server&, const inference::ModelConfigRequest&);
inference::ModelStatisticsResponse answer(Server&, const inference::ModelStatisticsRequest&);
inference::TraceSettingResponse answer(Server&, const inference::TraceSettingRequest&);
inference::LogSettingsResponse answer(Server&, const inference::LogSettingsRequest&);
inference::RepositoryIndexResponse answer(Server&, const inference::RepositoryIndexRequest&);

// These two may take long.
inference::RepositoryModelLoadResponse answer(Server&,
                                              const inference::RepositoryModelLoadRequest&);
inference::RepositoryModelUnloadResponse answer(Server&,
                                                const inference::RepositoryModelUnloadRequest&);

inference::SystemSharedMemoryStatusResponse answer(
    Server&, const inference::SystemSharedMemoryStatusRequest&);
inference::SystemSharedMemoryRegisterResponse answer(
    Server&, const inference::SystemSharedMemoryRegisterRequest&);
inference::SystemSharedMemoryUnregisterResponse answer(
    Server&, const inference::SystemSharedMemoryUnregisterRequest&);
inference::CudaSharedMemoryStatusResponse answer(Server&,
                                                 const inference::CudaSharedMemoryStatusRequest&);
inference::CudaSharedMemoryRegisterResponse answer(
    Server&, const inference::CudaSharedMemoryRegisterRequest&);
inference::CudaSharedMemoryUnregisterResponse answer(
    Server&, const inference::CudaSharedMemoryUnregisterRequest&);

}  // namespace headrace::server
