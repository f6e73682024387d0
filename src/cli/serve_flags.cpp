#include "serve_flags.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <utility>

#include "base/os/memory_limit.h"
#include "base/os/names.h"
#include "base/os/process.h"
#include "base/os/threads.h"
#include "commands.h"
#include "serve.h"
#include "support/log.h"
#include "support/text.h"
#include "trace/tracer.h"

namespace headrace::cli {
namespace {

using server::Endpoint;
using server::Options;
using server::quote;
using server::text;

/// Triton's flags that have no meaning here. They are accepted, and named in a warning.
constexpr auto kIgnoredFlags = std::to_array<const char*>({
    "--allow-sagemaker",
    "--allow-vertex-ai",
    "--backend-directory",
    "--buffer-manager-thread-count",
    "--cache-directory",
    "--cuda-memory-pool-byte-size",
    "--cuda-virtual-address-size",
    "--enable-peer-access",
    "--grpc-header-forward-pattern",
    "--grpc-infer-allocation-pool-size",
    "--grpc-max-response-pool-size",
    "--host-policy",
    "--http-header-forward-pattern",
    "--metrics-interval-ms",
    "--min-supported-compute-capability",
    "--model-load-gpu-limit",
    "--model-load-retry-count",
    "--model-namespacing",
    "--pinned-memory-pool-byte-size",
    "--rate-limit",
    "--rate-limit-resource",
    "--repoagent-directory",
    "--sagemaker-port",
    "--sagemaker-safe-port-range",
    "--sagemaker-thread-count",
    "--vertex-ai-default-model",
    "--vertex-ai-port",
    "--vertex-ai-thread-count",
});

/// Each flag that is one of gRPC's channel arguments.
constexpr auto kChannelFlags = std::to_array<std::pair<const char*, const char*>>({
    {"--grpc-keepalive-time", "grpc.keepalive_time_ms"},
    {"--grpc-keepalive-timeout", "grpc.keepalive_timeout_ms"},
    {"--grpc-keepalive-permit-without-calls", "grpc.keepalive_permit_without_calls"},
    {"--grpc-http2-max-pings-without-data", "grpc.http2.max_pings_without_data"},
    {"--grpc-http2-min-recv-ping-interval-without-data",
     "grpc.http2.min_ping_interval_without_data_ms"},
    {"--grpc-http2-max-ping-strikes", "grpc.http2.max_ping_strikes"},
    {"--grpc-max-connection-age", "grpc.max_connection_age_ms"},
    {"--grpc-max-connection-age-grace", "grpc.max_connection_age_grace_ms"},
});

/// What stands before and after the first `separator`, which must be there.
std::pair<std::string, std::string> split(const std::string& value, char separator) {
  const size_t at = value.find(separator);
  if (at == std::string::npos) throw std::invalid_argument(text("a '{}' is missing", separator));
  return {value.substr(0, at), value.substr(at + 1)};
}

template <class T>
T number(const std::string& value) {
  const std::optional<T> parsed = server::parse_number<T>(value);
  if (!parsed) throw std::invalid_argument(quote(value) + " is not a number that it can take");
  return *parsed;
}

std::optional<bool> parse_truth(const std::string& value) {
  const std::string word = server::lower_case(value);
  if (word == "true" || word == "on" || word == "1") return true;
  if (word == "false" || word == "off" || word == "0") return false;
  return std::nullopt;
}

bool truth(const std::string& value) {
  if (const std::optional<bool> parsed = parse_truth(value)) return *parsed;
  throw std::invalid_argument(quote(value) + " is not true or false");
}

/// GROUP[,GROUP...]:KEY=VALUE
server::Restriction parse_restriction(const std::string& value, const std::string& header_prefix) {
  const auto [groups, header] = split(value, ':');
  const auto [key, secret] = split(header, '=');
  server::Restriction restriction{CLI::detail::split(groups, ','),
                                  server::lower_case(header_prefix + key), secret};
  for (const std::string& group : restriction.groups) {
    if (std::ranges::count(server::kCallGroups, group) == 0) {
      throw std::invalid_argument(quote(group) + " is not one of " +
                                  CLI::detail::join(server::kCallGroups, ", "));
    }
  }
  return restriction;
}

class ServeFlags {
 public:
  explicit ServeFlags(CLI::App& command) : command_(command) {
    options_.http.threads = std::min(options_.http.threads, std::max(os::cores_in_affinity(), 1));
    options_.repository.python.executable =
        os::secure_environment_variable("HEADRACE_PYTHON").value_or(os::kNames.python);
    options_.grpc.enabled = server::has_grpc();
    fit_limits_to_memory();
    add_models();
    add_network();
    add_security();
    add_limits();
    add_operations();
    add_tracing();
    add_triton_only();
    for (CLI::Option* flag : absent_grpc_flags())
      flag->description(std::string("No effect: ") + kNoGrpc);
  }

  Options finish() {
    server::RepositoryOptions& models = options_.repository;
    for (const std::string& path : paths_) {
      auto& paths = std::filesystem::is_directory(path) ? models.folders : models.files;
      paths.emplace_back(path);
    }
    if (models.folders.empty() && models.files.empty()) {
      throw CLI::RequiredError("An ONNX file or --model-repository");
    }
    if (!models.startup_models.empty() && !models.takes_load_calls()) {
      throw CLI::ValidationError("--load-model needs --model-control-mode=explicit or on-demand");
    }
    if (models.model_memory_bytes > 0 && models.control != server::ControlMode::on_demand) {
      throw CLI::ValidationError("--model-memory-budget needs --model-control-mode=on-demand");
    }
    if (options_.grpc.enabled && !server::has_grpc()) throw CLI::ValidationError(kNoGrpc);
    for (const CLI::Option* flag : absent_grpc_flags()) {
      if (flag->count() > 0 && flag->get_name() != "--allow-grpc") ignore(flag->get_name());
    }
    if (!options_.http.enabled && !options_.grpc.enabled) {
      throw CLI::ValidationError("both HTTP and gRPC are turned off");
    }
    models.ort_library = ort_folder() / os::kNames.operator_loader;
    models.python.backend_folder = ort_folder().parent_path() / "python_backend";
    if (command_.count("--metrics-address") == 0) options_.metrics.address = options_.http.address;
    finish_tls(options_.http.tls, "http");
    finish_tls(options_.grpc.tls, "grpc");
    if (const auto token = os::environment_variable("HEADRACE_ADMIN_TOKEN")) require_token(*token);
    if (models.allow_code_upload && !(guards_loads(options_.http) && guards_loads(options_.grpc))) {
      throw CLI::ValidationError(
          "--allow-code-upload lets clients run code, so it needs HEADRACE_ADMIN_TOKEN");
    }
    auto& resource = options_.trace.resource;
    if (std::ranges::none_of(resource,
                             [](const auto& item) { return item.first == "service.name"; }))
      resource.emplace_back("service.name", options_.id);
    return options_;
  }

 private:
  using Setter = std::function<void(const std::string&)>;

  std::vector<CLI::Option*> absent_grpc_flags() {
    return command_.get_options([](const CLI::Option* flag) {
      return !server::has_grpc() && flag->get_name().find("grpc") != std::string::npos;
    });
  }

  static bool guards_loads(const Endpoint& endpoint) {
    return !endpoint.enabled || std::ranges::any_of(endpoint.restrictions, [](const auto& rule) {
      return std::ranges::count(rule.groups, "model-repository") > 0 && !rule.value.empty();
    });
  }

  /// Decoding a gRPC message takes a few copies of it, and the models need most of the memory.
  void fit_limits_to_memory() {
    const uint64_t limit = os::memory_limit().value_or(UINT64_MAX);
    options_.max_pending_bytes = std::min<uint64_t>(options_.max_pending_bytes, limit / 8);
    options_.grpc.max_input_bytes = std::min<uint64_t>(options_.grpc.max_input_bytes, limit / 8);
  }

  /// A flag with one value, which may be repeated.
  CLI::Option* add(const std::string& name, const std::string& type, const std::string& help,
                   const Setter& set) {
    const auto apply = [name, set](const CLI::results_t& values) {
      try {
        for (const std::string& value : values) set(value);
      } catch (const std::exception& error) {
        throw CLI::ValidationError(name, error.what());
      }
      return true;
    };
    return command_.add_option(name, apply, help)->type_name(type)->group(group_)->take_all();
  }

  /// As in Triton it takes a value, but may also stand alone.
  void add_switch(const std::string& name, const std::string& help, bool& target) {
    add(name, "BOOL", text("{} [{}]", help, target), [&target](const std::string& value) {
      target = value.empty() || truth(value);
    })->type_size(0, 1);
  }

  template <class T>
  void add_number(const std::string& name, const std::string& help, T& target,
                  std::type_identity_t<T> least,
                  std::type_identity_t<T> most = std::numeric_limits<T>::max()) {
    add(name, "N", text("{} [{}]", help, target), [&target, least, most](const std::string& value) {
      target = number<T>(value);
      if (target < least || target > most)
        throw std::invalid_argument(text("{} is not from {} to {}", value, least, most));
    });
  }

  template <class Text>
  void add_text(const std::string& name, const std::string& type, const std::string& help,
                Text& target) {
    add(name, type, help, [&target](const std::string& value) { target = value; });
  }

  void ignore(const std::string& flag) { options_.ignored_flags.push_back(flag); }

  void add_models() {
    using server::ControlMode;
    group_ = "Models";
    server::RepositoryOptions& models = options_.repository;
    command_.add_option("models", paths_, "ONNX files, or model repositories")->type_name("PATH");
    add("--model-repository,--model-store", "DIR", "A Triton model repository; repeatable",
        [&](const std::string& folder) { models.folders.emplace_back(folder); });
    add_number("--max-batch-size", "Batch requests to ONNX files along their first axis",
               models.file_batch_size, 0);
    add("--model-control-mode", "MODE", "none, poll, explicit or on-demand [none]",
        [&](const std::string& value) {
          const std::map<std::string, ControlMode> modes = {{"none", ControlMode::none},
                                                            {"poll", ControlMode::poll},
                                                            {"explicit", ControlMode::on_request},
                                                            {"on-demand", ControlMode::on_demand}};
          const auto mode = modes.find(server::lower_case(value));
          if (mode == modes.end())
            throw std::invalid_argument(quote(value) + " is not none, poll, explicit or on-demand");
          models.control = mode->second;
        });
    add_number("--model-memory-budget", "On demand, the bytes past which idle models are unloaded",
               models.model_memory_bytes, 0);
    add("--load-model", "NAME", "A model to start with, or *; repeatable",
        [&](const std::string& name) { models.startup_models.push_back(name); });
    add_number("--repository-poll-secs", "In poll mode, the time between looks",
               models.poll_seconds, 0);
    add_number("--model-load-thread-count", "Models that load at once", models.load_threads, 1,
               kMostThreads);
    add_text("--model-config-name", "NAME", "Prefer configs/NAME.pbtxt to config.pbtxt",
             models.config_name);
    command_
        .add_flag_callback(
            "--disable-auto-complete-config", [&] { models.auto_complete = false; },
            "Require each configuration to be whole")
        ->group(group_);
    add_number("--threads", "CPU threads that models share; 0 is one a core", models.cpu_threads, 0,
               kMostThreads);
    add("--gpu-api", "API", "cuda or vulkan [cuda, or else vulkan on a graphics card]",
        [&](const std::string& api) {
          if (api != "cuda" && api != "vulkan")
            throw std::invalid_argument(quote(api) + " is not cuda or vulkan");
          models.gpu_api = api == "cuda" ? server::GpuApi::cuda : server::GpuApi::vulkan;
        });
    add("--op-library", "FILE", "Custom operators, as built for ONNX Runtime; repeatable",
        [&](const std::string& file) {
          models.operator_libraries.push_back(std::filesystem::absolute(file));
        });
    add_text("--python", "FILE", "What runs Python models [HEADRACE_PYTHON, or python3]",
             models.python.executable);
    add("--backend-config", "SETTING",
        "default-max-batch-size=N, intra_op_thread_count=N, python,cancel-timeout-seconds=N or "
        "python,execute-timeout-seconds=N",
        [this](const std::string& value) { set_backend(value); });
    add("--cache-config", "local,size=N", "Bytes for the response cache",
        [&](const std::string& value) {
          const auto [key, size] = split(value, '=');
          if (key != "local,size")
            throw std::invalid_argument("only local,size=BYTES is supported");
          models.cache_bytes = number<size_t>(size);
        });
  }

  /// [BACKEND,]KEY=VALUE
  void set_backend(const std::string& setting) {
    auto [key, value] = split(setting, '=');
    if (key.starts_with("onnxruntime,")) key = split(key, ',').second;
    if (key == "default-max-batch-size") {
      options_.repository.default_batch_size = number<uint16_t>(value);
    } else if (key == "intra_op_thread_count") {
      options_.repository.cpu_threads = number<uint8_t>(value);
    } else if (key == "python,cancel-timeout-seconds") {
      options_.repository.python.cancel_timeout_seconds = std::max<int>(number<uint16_t>(value), 1);
    } else if (key == "python,execute-timeout-seconds") {
      options_.repository.python.execute_timeout_seconds = number<uint16_t>(value);
    } else {
      ignore("--backend-config " + key);
    }
  }

  void add_endpoint(const std::string& protocol, Endpoint& endpoint) {
    add_switch("--allow-" + protocol, "Serve it", endpoint.enabled);
    add_text("--" + protocol + "-address", "IP", "In place of --address", endpoint.address);
    add_number("--" + protocol + "-port", "0 is any free one", endpoint.port, 0);
  }

  void add_network() {
    group_ = "Network";
    add("--address", "IP", "Where to listen; 0.0.0.0 is everywhere [127.0.0.1]",
        [this](const std::string& address) {
          options_.http.address = options_.grpc.address = address;
        });
    add_endpoint("http", options_.http);
    add_endpoint("grpc", options_.grpc);
    add_endpoint("metrics", options_.metrics);
    add_switch("--reuse-http-port", "Share the port with other servers", options_.http.reuse_port);
    add_switch("--reuse-grpc-port", "Share the port with other servers", options_.grpc.reuse_port);
    add_number("--http-thread-count", "Threads for HTTP", options_.http.threads, 1, kMostThreads);
    add_number("--grpc-infer-thread-count", "Threads for gRPC", options_.grpc.threads, 1,
               kMostThreads);
    add("--grpc-infer-response-compression-level", "LEVEL", "none, low, medium or high [none]",
        [this](const std::string& value) {
          const std::string level = server::lower_case(value);
          if (level != "none" && level != "low" && level != "medium" && level != "high") {
            throw std::invalid_argument(quote(value) + " is not none, low, medium or high");
          }
          options_.grpc_options.compress_responses = level != "none";
        });
  }

  void add_tls(const std::string& protocol, server::TlsOptions& tls) {
    add_switch("--" + protocol + "-use-ssl", "Serve it over TLS", tls.enabled);
    add_switch("--" + protocol + "-use-ssl-mutual", "Also require a client's certificate",
               tls.mutual);
    add_text("--" + protocol + "-server-cert", "FILE", "The certificate chain, as PEM",
             tls.certificate);
    add_text("--" + protocol + "-server-key", "FILE", "Its private key, as PEM", tls.key);
    add_text("--" + protocol + "-root-cert", "FILE", "Who signs the clients' certificates",
             tls.client_authority);
  }

  static void finish_tls(server::TlsOptions& tls, const std::string& protocol) {
    tls.enabled |= tls.mutual;
    if (tls.enabled && (tls.certificate.empty() || tls.key.empty())) {
      throw CLI::ValidationError(
          text("TLS needs --{0}-server-cert and --{0}-server-key", protocol));
    }
    if (tls.mutual && tls.client_authority.empty()) {
      throw CLI::ValidationError(text("mutual TLS needs --{}-root-cert", protocol));
    }
    if (!tls.enabled && !tls.certificate.empty()) {
      throw CLI::ValidationError(text("--{0}-server-cert needs --{0}-use-ssl=true", protocol));
    }
  }

  void add_security() {
    group_ = "Security (and HEADRACE_ADMIN_TOKEN in the environment)";
    add_switch("--allow-client-shm", "Let clients share memory with the server",
               options_.allow_shared_memory);
    add_switch("--allow-code-upload", "Let load calls with the token bring Python and libraries",
               options_.repository.allow_code_upload);
    add_tls("http", options_.http.tls);
    add_tls("grpc", options_.grpc.tls);
    add("--http-restricted-api", "GROUPS:KEY=VALUE", "These calls need that header; repeatable",
        [this](const std::string& value) {
          options_.http.restrictions.push_back(parse_restriction(value, ""));
        });
    add("--grpc-restricted-protocol", "GROUPS:KEY=VALUE", "These need triton-grpc-protocol-KEY",
        [this](const std::string& value) {
          options_.grpc.restrictions.push_back(parse_restriction(value, "triton-grpc-protocol-"));
        });
  }

  /// It comes from the environment because any user can read a command line.
  void require_token(const std::string& token) {
    if (token.empty()) throw CLI::ValidationError("HEADRACE_ADMIN_TOKEN is set but empty");
    for (Endpoint* endpoint : {&options_.http, &options_.grpc}) {
      endpoint->restrictions.push_back({{"model-repository", "shared-memory", "logging", "trace"},
                                        "authorization",
                                        "Bearer " + token});
    }
  }

  void add_limits() {
    constexpr int kWeek = 7 * 24 * 3600;
    group_ = "Limits";
    add_number("--http-max-input-size", "Bytes in a body, also once decompressed",
               options_.http.max_input_bytes, 1);
    add_number("--grpc-max-input-size", "Bytes in a message, also once decompressed",
               options_.grpc.max_input_bytes, 1, INT32_MAX);
    add_number("--http-max-connections", "Open at once", options_.http.max_connections, 1);
    add_number("--http-idle-timeout-secs", "Until an idle connection closes",
               options_.http.idle_seconds, 1, kWeek);
    add_number("--grpc-idle-timeout-secs", "Until an idle connection closes",
               options_.grpc.idle_seconds, 1, kWeek);
    add_number("--max-queue-size", "Requests waiting for a model that sets no limit",
               options_.repository.max_queue_size, 1, INT32_MAX);
    add_number("--max-pending-bytes",
               "Bytes in all requests that arrive, wait or run, and in unread answers",
               options_.max_pending_bytes, 1, uint64_t{1} << 50);
  }

  void add_operations() {
    group_ = "Operations";
    server::MetricsOptions& metrics = options_.metrics_options;
    add_text("--id", "NAME", "The server's name in its metadata [headrace]", options_.id);
    add_switch("--strict-readiness", "Be ready only if every model is", options_.strict_readiness);
    add_switch("--exit-on-error", "Exit if a model fails to load at the start",
               options_.exit_on_error);
    add_number("--exit-delay-secs", "How long to go on serving, not ready, after SIGTERM",
               options_.exit_delay_seconds, 0);
    add_number("--exit-timeout-secs", "How long SIGTERM waits for requests",
               options_.exit_timeout_seconds, 0);
    add_switch("--allow-gpu-metrics", "Report the GPUs' gauges", metrics.gpu);
    add_switch("--allow-cpu-metrics", "Report the machine's gauges", metrics.cpu);
    add("--metrics-config", "SETTING", "counter_, summary_ or histogram_latencies=BOOL",
        [&, this](const std::string& setting) {
          const auto [key, value] = split(setting, '=');
          const std::map<std::string, bool*> forms = {{"counter_latencies", &metrics.counters},
                                                      {"summary_latencies", &metrics.summaries},
                                                      {"histogram_latencies", &metrics.histograms}};
          if (!forms.contains(key)) return ignore("--metrics-config " + key);
          *forms.at(key) = truth(value);
        });
    add_switch("--log-info", "Log events", options_.log.info);
    add_switch("--log-warning", "Log warnings", options_.log.warning);
    add_switch("--log-error", "Log errors", options_.log.error);
    add("--log-verbose", "N", "Above 0, log every request [0]", [this](const std::string& value) {
      const std::optional<bool> on = parse_truth(value);
      options_.log.verbosity = on ? uint32_t{*on} : number<uint32_t>(value);
    });
    add("--log-format", "FORMAT", "default, ISO8601 or json",
        [this](const std::string& name) { options_.log.format = server::parse_log_format(name); });
    add_text("--log-file", "FILE", "In place of the standard error", options_.log.file);
  }

  void add_tracing() {
    add("--trace-config", "SETTING",
        "level=TIMESTAMPS, rate=N, count=N, triton,file=FILE, mode=opentelemetry or "
        "opentelemetry,url=URL",
        [this](const std::string& setting) {
          const auto [key, value] = split(setting, '=');
          set_tracing(key, value);
        });
    group_ = "";
    for (const std::string key :
         {"level", "rate", "count", "triton,file", "triton,log-frequency"}) {
      add("--trace-" + key.substr(key.find(',') + 1), "", "",
          [this, key](const std::string& value) { set_tracing(key, value); });
    }
  }

  void set_tracing(const std::string& key, const std::string& value) {
    server::TraceOptions& trace = options_.trace;
    const auto positive = [&] { return std::max(number<int>(value), 1); };
    if (key == "level" || key == "rate" || key == "count") {
      server::change_trace_setting(trace.settings, "trace_" + key, {value});
    } else if (key == "mode") {
      if (value != "triton" && value != "opentelemetry")
        throw std::invalid_argument(quote(value) + " is not triton or opentelemetry");
      trace.open_telemetry = value == "opentelemetry";
    } else if (key == "triton,file") {
      trace.file = value;
    } else if (key == "triton,log-frequency") {
      trace.settings.log_frequency = number<uint32_t>(value);
    } else if (key == "opentelemetry,url") {
      trace.url = value;
    } else if (key == "opentelemetry,resource") {
      trace.resource.push_back(split(value, '='));
    } else if (key == "opentelemetry,bsp_max_queue_size") {
      trace.max_queue_size = positive();
    } else if (key == "opentelemetry,bsp_max_export_batch_size") {
      trace.max_batch_size = positive();
    } else if (key == "opentelemetry,bsp_schedule_delay") {
      trace.delay_milliseconds = positive();
    } else {
      ignore("--trace-config " + key);
    }
  }

  /// These stay out of the help.
  void add_triton_only() {
    group_ = "";
    for (const std::string flag : kIgnoredFlags) {
      add(flag, "", "", [this, flag](const std::string&) { ignore(flag); });
    }
    for (const auto& [flag, argument] : kChannelFlags) {
      add(flag, "", "", [this, name = argument](const std::string& value) {
        const std::optional<bool> on = parse_truth(value);
        options_.grpc_options.arguments.emplace_back(name, on ? int{*on} : number<int>(value));
      });
    }
    add("--strict-model-config", "", "", [this](const std::string& value) {
      if (truth(value)) options_.repository.auto_complete = false;
    });
    add_number("--response-cache-byte-size", "", options_.repository.cache_bytes, 0);
  }

  static constexpr const char* kNoGrpc = "gRPC is served only on Linux";
  static constexpr int kMostThreads = 1024;

  CLI::App& command_;
  std::string group_;
  std::vector<std::string> paths_;
  Options options_;
};

}  // namespace

void add_serve_command(CLI::App& app) {
  CLI::App* command = app.add_subcommand(
      "serve", server::has_grpc() ? "Serve models over HTTP and gRPC, as Triton does"
                                  : "Serve models over HTTP, as Triton does");
  const auto flags = std::make_shared<ServeFlags>(*command);
  command->callback([flags] { server::serve(flags->finish()); });
}

}  // namespace headrace::cli
