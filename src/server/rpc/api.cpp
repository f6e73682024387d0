#include "rpc/api.h"

#include <algorithm>
#include <array>

#include "protocol/access.h"
#include "protocol/control.h"

namespace headrace::server {

using namespace inference;

namespace {

constexpr std::string_view kService = "inference.GRPCInferenceService";

Payload serialized(const google::protobuf::Message& message) {
  return {Bytes::holding(message.SerializeAsString())};
}

template <class Request>
void answer_now(Server& server, const RpcPtr& rpc) {
  rpc->read([&server, rpc](const std::optional<std::string>& bytes) {
    rpc->finish_with(serialized(answer(server, parse_message<Request>(bytes))));
  });
}

template <class Request>
void answer_about_model(Server& server, const RpcPtr& rpc) {
  rpc->read([&server, rpc](const std::optional<std::string>& bytes) {
    const auto request = parse_message<Request>(bytes);
    with_model(
        server, request.name(), bytes.value().size(),
        [&server, rpc, request] { rpc->finish_with(serialized(answer(server, request))); },
        [rpc](const Failure& failure) { rpc->finish(failure); });
  });
}

template <class Request>
void answer_in_background(Server& server, const RpcPtr& rpc) {
  rpc->read([&server, rpc](const std::optional<std::string>& bytes) {
    const auto share = std::make_shared<ByteBudget::Share>(server.pending_bytes);
    if (bytes) share->resize(bytes->size());
    server.run_in_background([&server, rpc, share, request = parse_message<Request>(bytes)] {
      try {
        rpc->finish_with(serialized(answer(server, request)));
      } catch (...) {
        rpc->finish(current_failure());
      }
    });
  });
}

struct Method {
  std::string_view name;
  CallGroup group;
  void (*handle)(Server&, const RpcPtr&);  ///< Null for the stream.
};

constexpr auto kMethods = std::to_array<Method>({
    {"ModelInfer", CallGroup::inference, handle_rpc_inference},
    {"ModelStreamInfer", CallGroup::inference, nullptr},
    {"ServerLive", CallGroup::health, answer_now<ServerLiveRequest>},
    {"ServerReady", CallGroup::health, answer_now<ServerReadyRequest>},
    {"ModelReady", CallGroup::health, answer_now<ModelReadyRequest>},
    {"ServerMetadata", CallGroup::metadata, answer_now<ServerMetadataRequest>},
    {"ModelMetadata", CallGroup::metadata, answer_about_model<ModelMetadataRequest>},
    {"ModelConfig", CallGroup::model_config, answer_about_model<ModelConfigRequest>},
    {"ModelStatistics", CallGroup::statistics, answer_now<ModelStatisticsRequest>},
    {"RepositoryIndex", CallGroup::model_repository, answer_now<RepositoryIndexRequest>},
    {"RepositoryModelLoad", CallGroup::model_repository,
     answer_in_background<RepositoryModelLoadRequest>},
    {"RepositoryModelUnload", CallGroup::model_repository,
     answer_in_background<RepositoryModelUnloadRequest>},
    {"SystemSharedMemoryStatus", CallGroup::shared_memory,
     answer_now<SystemSharedMemoryStatusRequest>},
    {"SystemSharedMemoryRegister", CallGroup::shared_memory,
     answer_now<SystemSharedMemoryRegisterRequest>},
    {"SystemSharedMemoryUnregister", CallGroup::shared_memory,
     answer_now<SystemSharedMemoryUnregisterRequest>},
    {"CudaSharedMemoryStatus", CallGroup::shared_memory, answer_now<CudaSharedMemoryStatusRequest>},
    {"CudaSharedMemoryRegister", CallGroup::shared_memory,
     answer_now<CudaSharedMemoryRegisterRequest>},
    {"CudaSharedMemoryUnregister", CallGroup::shared_memory,
     answer_now<CudaSharedMemoryUnregisterRequest>},
    {"TraceSetting", CallGroup::trace, answer_now<TraceSettingRequest>},
    {"LogSettings", CallGroup::logging, answer_now<LogSettingsRequest>},
});

HealthCheckResponse health_of(const Server& server, const std::string& service) {
  HealthCheckResponse response;
  response.set_status(!service.empty() && service != kService ? HealthCheckResponse::SERVICE_UNKNOWN
                      : server.is_ready()                     ? HealthCheckResponse::SERVING
                                                              : HealthCheckResponse::NOT_SERVING);
  return response;
}

void check_health(Server& server, const RpcPtr& rpc) {
  rpc->read([&server, rpc](const std::optional<std::string>& bytes) {
    const std::string service = parse_message<HealthCheckRequest>(bytes).service();
    const HealthCheckResponse health = health_of(server, service);
    if (health.status() == HealthCheckResponse::SERVICE_UNKNOWN) {
      refuse(Status::not_found, "there is no service {}", quote(service));
    }
    rpc->finish_with(serialized(health));
  });
}

/// Writes the status at first, and again whenever it changes.
class HealthWatch final : public OpenStream {
 public:
  HealthWatch(const Server& server, RpcPtr rpc) : server_(server), rpc_(std::move(rpc)) {}

  static std::shared_ptr<HealthWatch> open(const Server& server, const RpcPtr& rpc) {
    auto watch = std::make_shared<HealthWatch>(server, rpc);
    rpc->read([watch](const std::optional<std::string>& bytes) {
      std::string service = parse_message<HealthCheckRequest>(bytes).service();
      const std::scoped_lock lock(watch->mutex_);
      watch->service_ = std::move(service);
      if (!watch->closed_) watch->while_open_ = watch;
      watch->report();
    });
    return watch;
  }

  void tick() override {
    if (rpc_->is_cancelled()) return close();
    const std::scoped_lock lock(mutex_);
    if (while_open_) report();
  }

  void close() override {
    const std::scoped_lock lock(mutex_);
    if (while_open_) report();
    rpc_->finish(Failure{Status::unavailable, "the server is shutting down"});
    closed_ = true;
    while_open_.reset();
  }

 private:
  void report() {
    const HealthCheckResponse health = health_of(server_, service_);
    if (last_ == health.status()) return;
    last_ = health.status();
    rpc_->write(serialized(health), nullptr);
  }

  const Server& server_;
  const RpcPtr rpc_;
  std::mutex mutex_;
  std::string service_;
  HealthCheckResponse::ServingStatus last_ = HealthCheckResponse::UNKNOWN;
  bool closed_ = false;
  std::shared_ptr<HealthWatch> while_open_;
};

}  // namespace

void with_model(Server& server, const std::string& model, size_t bytes, std::function<void()> call,
                std::function<void(const Failure&)> fail) {
  if (!server.loads_on_demand()) return call();
  const auto share = std::make_shared<ByteBudget::Share>(server.pending_bytes);
  share->resize(bytes);
  server.when_loaded(model,
                     [share, call = std::move(call), fail = std::move(fail)](const auto& failure) {
                       try {
                         share->release();
                         if (failure) throw Refusal(*failure);
                         call();
                       } catch (...) {
                         fail(current_failure());
                       }
                     });
}

void RpcApi::handle(const RpcPtr& rpc) {
  const std::string_view path = rpc->method();
  if (server_.log.verbose()) server_.log.info(text("gRPC {}", quote(path)));
  const auto require_access = [&](CallGroup group) {
    authorize(server_.options.grpc, group,
              [&](std::string_view key) { return rpc->metadata(key); });
  };
  const auto keep_track_of = [&](const std::shared_ptr<OpenStream>& stream) {
    const std::scoped_lock lock(mutex_);
    streams_.push_back(stream);
    if (closed_) stream->close();
  };

  const size_t slash = path.rfind('/');
  const std::string_view name = path.substr(slash + 1);
  if (path.starts_with('/') && path.substr(1, slash - 1) == kService) {
    const auto method = std::ranges::find(kMethods, name, &Method::name);
    if (method != kMethods.end()) {
      require_access(method->group);
      return method->handle ? method->handle(server_, rpc)
                            : keep_track_of(open_inference_stream(server_, rpc));
    }
  } else if (path == "/grpc.health.v1.Health/Check" || path == "/grpc.health.v1.Health/Watch") {
    require_access(CallGroup::health);
    return name == "Check" ? check_health(server_, rpc)
                           : keep_track_of(HealthWatch::open(server_, rpc));
  }
  refuse(Status::unsupported, "the method {} is not supported", quote(path));
}

std::vector<std::shared_ptr<OpenStream>> RpcApi::open_streams() {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<OpenStream>> open;
  std::erase_if(streams_, [&](const std::weak_ptr<OpenStream>& weak) {
    std::shared_ptr<OpenStream> stream = weak.lock();
    if (stream) open.push_back(stream);
    return stream == nullptr;
  });
  return open;
}

void RpcApi::tick() {
  for (const auto& stream : open_streams()) stream->tick();
}

void RpcApi::close_streams() {
  {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
  }
  for (const auto& stream : open_streams()) stream->close();
}

}  // namespace headrace::server
