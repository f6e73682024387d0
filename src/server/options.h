#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace headrace::server {

/// What a GPU instance runs on.
enum class GpuApi : uint8_t { automatic, cuda, vulkan };

enum class ControlMode : uint8_t {
  none,
  poll,
  on_request,  ///< By load and unload calls.
  on_demand,   ///< By those, and by a model's first inference request.
};

struct PythonOptions {
  std::string executable = "python3";
  std::filesystem::path backend_folder;  ///< Holds triton_python_backend_utils.py.
  /// How long `execute` may go on once its clients have left, and how long `finalize` may take.
  int cancel_timeout_seconds = 15;
  int execute_timeout_seconds = 0;  ///< 0: none.
};

struct RepositoryOptions {
  std::vector<std::filesystem::path> folders;
  std::vector<std::filesystem::path> files;  ///< ONNX files to serve as they are.
  int file_batch_size = 0;                   ///< The max_batch_size of those.
  ControlMode control = ControlMode::none;
  std::vector<std::string> startup_models;  ///< With ControlMode::on_request; "*" is all.
  int poll_seconds = 15;
  int load_threads = 4;
  bool auto_complete = true;
  int default_batch_size = 4;  ///< What auto-complete gives a model that can batch.
  std::string config_name;     ///< Prefers configs/NAME.pbtxt to config.pbtxt.
  int cpu_threads = 0;         ///< In the pool that models share. 0: one for each core.
  GpuApi gpu_api = GpuApi::automatic;
  size_t cache_bytes = 0;
  size_t max_queue_size = 8192;                           ///< For each model that sets none itself.
  std::vector<std::filesystem::path> operator_libraries;  ///< For every model.
  std::filesystem::path ort_library;  ///< The stand-in for ONNX Runtime's, which loads those.
  PythonOptions python;
  bool allow_code_upload = false;
  size_t model_memory_bytes = 0;  ///< With ControlMode::on_demand. 0: no limit.

  bool takes_load_calls() const {
    return control == ControlMode::on_request || control == ControlMode::on_demand;
  }
};

struct TlsOptions {
  bool enabled = false;
  bool mutual = false;
  std::filesystem::path certificate, key, client_authority;
};

constexpr std::array<std::string_view, 9> kCallGroups = {
    "health",           "metadata",   "inference", "shared-memory", "model-config",
    "model-repository", "statistics", "trace",     "logging"};

/// Calls of the listed groups must carry a header with this value.
struct Restriction {
  std::vector<std::string> groups;
  std::string header;  ///< In lower case.
  std::string value;
};

struct Endpoint {
  bool enabled = true;
  std::string address = "127.0.0.1";
  uint16_t port = 0;  ///< 0: any free one.
  bool reuse_port = false;
  int threads = 1;
  size_t max_input_bytes = size_t{64} << 20;
  size_t max_connections = 4096;
  int idle_seconds = 300;
  TlsOptions tls = {};
  std::vector<Restriction> restrictions = {};
};

struct GrpcOptions {
  /// gRPC's integer channel arguments, such as those for keep-alive.
  std::vector<std::pair<std::string, int>> arguments;
  bool compress_responses = false;
};

enum class LogFormat : uint8_t { standard, iso8601, json };

struct LogSettings {
  bool info = true, warning = true, error = true;
  uint32_t verbosity = 0;
  LogFormat format = LogFormat::standard;
  std::string file;  ///< Empty: the standard error.
};

struct MetricsOptions {
  bool cpu = true, gpu = true;
  bool counters = true, summaries = false, histograms = false;  ///< The forms of latencies.
};

/// What the trace calls can change, for all models or for one.
struct TraceSettings {
  bool enabled = false;
  uint32_t rate = 1000;        ///< One request in so many is traced. 0: none.
  int64_t count = -1;          ///< How many more may be. -1: any number.
  uint32_t log_frequency = 0;  ///< Traces in each file. 0: all go into one.
};

struct TraceOptions {
  TraceSettings settings;
  bool open_telemetry = false;
  std::string file;
  std::string url = "http://localhost:4318/v1/traces";
  std::vector<std::pair<std::string, std::string>> resource;
  size_t max_queue_size = 2048, max_batch_size = 512;  ///< In spans.
  int delay_milliseconds = 5000;
};

struct Options {
  std::string id = "headrace";
  RepositoryOptions repository;
  Endpoint http{.port = 8000, .threads = 8};
  Endpoint grpc{.port = 8001, .threads = 2, .max_input_bytes = INT32_MAX};
  Endpoint metrics{.port = 8002};
  GrpcOptions grpc_options;
  MetricsOptions metrics_options;
  TraceOptions trace;
  LogSettings log;
  size_t max_pending_bytes = size_t{1} << 30;  ///< For the requests of both protocols.
  bool allow_shared_memory = false;
  bool strict_readiness = true;
  bool exit_on_error = true;
  int exit_delay_seconds = 0;
  int exit_timeout_seconds = 30;
  std::vector<std::string> ignored_flags;  ///< Triton's, with no meaning here.
};

}  // namespace headrace::server
