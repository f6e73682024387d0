// Loading a model, and what it says about itself.
#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>
#include <fstream>

#include "api.h"
#include "base/os/clock.h"
#include "compat/optimized_model.h"
#include "compat/trace.h"

namespace headrace::ort {
namespace {

constexpr int kInformation = 1;

OrtLogger logger_for(const OrtEnv& env, const OrtSessionOptions& options) {
  OrtLogger logger = options.logger.function != nullptr ? options.logger : env.logger;
  logger.id = options.logger.id.empty() ? env.logger.id : options.logger.id;
  logger.least_severity = options.least_severity.value_or(env.logger.least_severity);
  return logger;
}

Session load(const ModelFileOrBytes& model, const SessionOptions& options) {
  const auto* path = std::get_if<std::filesystem::path>(&model);
  if (path != nullptr) return Session::from_file(*path, options);
  return Session::from_bytes(std::get<std::span<const std::byte>>(model), options);
}

// Given this input, ONNX Runtime's CUDA kernels read keys in a layout of their own, into which
// GenAI then shuffles its caches. Read as plain keys, those would give wrong results.
void refuse_reordered_keys(const Session& session) {
  const auto is_indirection = [](const TensorInfo& input) {
    return input.name == "cache_indirection";
  };
  if (session.device() == Device::cpu() || std::ranges::none_of(session.inputs(), is_indirection))
    return;
  refuse(
      "a model with the input 'cache_indirection' runs only on the CPU; export it without a "
      "shared buffer, as ONNX Runtime GenAI's builder does",
      ErrorKind::unsupported);
}

OrtSession* create(const OrtEnv& env, const OrtSessionOptions* given,
                   const ModelFileOrBytes& model) {
  const OrtSessionOptions chosen = given != nullptr ? *given : OrtSessionOptions();
  const OrtLogger logger = logger_for(env, chosen);
  SessionOptions options = chosen.options;
  compat::apply_session_config(chosen.config, options);
  options.custom_operators = custom_operators(chosen, logger);
  if (chosen.shares_threads) options.thread_pool = env.pool;

  const Session session = load(model, options);
  refuse_reordered_keys(session);
  if (!chosen.save_to.empty()) compat::save_optimized_model(model, chosen.save_to, chosen.config);
  logger.log(kInformation, "CreateSession",
             ("the model runs on " + to_string(session.device())).c_str());
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return new OrtSession{session,
                        OrtMemoryInfo::of(session.device()),
                        chosen.fixes_addresses,
                        chosen.profile_prefix.value_or(""),
                        chosen.profile_prefix ? uint64_t(std::chrono::nanoseconds(now).count()) : 0,
                        chosen.profile_prefix ? std::make_shared<Profile>() : nullptr};
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  std::ofstream file(path, std::ios::binary);
  if (!(file << bytes).flush())
    refuse("cannot write '" + path.string() + "'", ErrorKind::no_such_file);
}

std::string local_time(uint64_t nanoseconds) {
  constexpr uint64_t kPerSecond = 1'000'000'000;
  const auto seconds = static_cast<time_t>(nanoseconds / kPerSecond);
  const std::tm parts = os::local_calendar_time(seconds);
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%F_%H-%M-%S_", &parts);
  return text.data() + std::to_string(nanoseconds % kPerSecond / 1000);
}

void describe_memory(const OrtSession& session, size_t expected, const OrtMemoryInfo** out,
                     size_t count) {
  if (count != expected) refuse("there must be room for " + std::to_string(expected) + " answers");
  std::ranges::fill(list(out, count), &session.memory);
}

}  // namespace

void api::CreateSession(const OrtEnv& env, PathText path, const OrtSessionOptions* given,
                        OrtSession*& out) {
  out = create(env, given, std::filesystem::path(path.chars));
}

void api::CreateSessionFromArray(const OrtEnv& env, const void* data, size_t size,
                                 const OrtSessionOptions* given, OrtSession*& out) {
  out = create(env, given, list(static_cast<const std::byte*>(data), size));
}

void api::CreateSessionWithPrepackedWeightsContainer(const OrtEnv& env, PathText path,
                                                     const OrtSessionOptions* options,
                                                     OrtPrepackedWeightsContainer* /*container*/,
                                                     OrtSession*& out) {
  CreateSession(env, path, options, out);
}

void api::CreateSessionFromArrayWithPrepackedWeightsContainer(
    const OrtEnv& env, const void* data, size_t size, const OrtSessionOptions* options,
    OrtPrepackedWeightsContainer* /*container*/, OrtSession*& out) {
  CreateSessionFromArray(env, data, size, options, out);
}

void api::SessionGetInputCount(const OrtSession& self, size_t& out) {
  out = self.session.inputs().size();
}
void api::SessionGetOutputCount(const OrtSession& self, size_t& out) {
  out = self.session.outputs().size();
}
void api::SessionGetOverridableInitializerCount(const OrtSession& self, size_t& out) {
  out = self.session.defaulted_inputs().size();
}

void api::SessionGetInputTypeInfo(const OrtSession& self, size_t index, OrtTypeInfo*& out) {
  out = new OrtTypeInfo(item_at(self.session.inputs(), index));
}
void api::SessionGetOutputTypeInfo(const OrtSession& self, size_t index, OrtTypeInfo*& out) {
  out = new OrtTypeInfo(item_at(self.session.outputs(), index));
}
void api::SessionGetOverridableInitializerTypeInfo(const OrtSession& self, size_t index,
                                                   OrtTypeInfo*& out) {
  out = new OrtTypeInfo(item_at(self.session.defaulted_inputs(), index));
}

void api::SessionGetInputName(const OrtSession& self, size_t index, OrtAllocator& allocator,
                              char*& out) {
  out = copy_with(allocator, item_at(self.session.inputs(), index).name);
}
void api::SessionGetOutputName(const OrtSession& self, size_t index, OrtAllocator& allocator,
                               char*& out) {
  out = copy_with(allocator, item_at(self.session.outputs(), index).name);
}
void api::SessionGetOverridableInitializerName(const OrtSession& self, size_t index,
                                               OrtAllocator& allocator, char*& out) {
  out = copy_with(allocator, item_at(self.session.defaulted_inputs(), index).name);
}

void api::SessionGetMemoryInfoForInputs(const OrtSession& self, const OrtMemoryInfo** out,
                                        size_t count) {
  describe_memory(self, self.session.inputs().size(), out, count);
}
void api::SessionGetMemoryInfoForOutputs(const OrtSession& self, const OrtMemoryInfo** out,
                                         size_t count) {
  describe_memory(self, self.session.outputs().size(), out, count);
}

void api::SessionEndProfiling(OrtSession& self, OrtAllocator& allocator, char*& out) {
  std::string path;
  if (const auto profile = self.profile.exchange(nullptr)) {
    path = self.profile_prefix + '_' + local_time(self.started_ns) + ".json";
    write_file(path, compat::onnxruntime_trace(*profile));
  }
  out = copy_with(allocator, path);
}
void api::SessionGetProfilingStartTimeNs(const OrtSession& self, uint64_t& out) {
  out = self.started_ns;
}

void api::SessionGetModelMetadata(const OrtSession& self, OrtModelMetadata*& out) {
  out = new OrtModelMetadata{self.session.metadata()};
}
void api::ModelMetadataGetProducerName(const OrtModelMetadata& model, OrtAllocator& allocator,
                                       char*& out) {
  out = copy_with(allocator, model.producer_name);
}
void api::ModelMetadataGetGraphName(const OrtModelMetadata& model, OrtAllocator& allocator,
                                    char*& out) {
  out = copy_with(allocator, model.graph_name);
}
void api::ModelMetadataGetDomain(const OrtModelMetadata& model, OrtAllocator& allocator,
                                 char*& out) {
  out = copy_with(allocator, model.domain);
}
void api::ModelMetadataGetDescription(const OrtModelMetadata& model, OrtAllocator& allocator,
                                      char*& out) {
  out = copy_with(allocator, model.description);
}
void api::ModelMetadataGetGraphDescription(const OrtModelMetadata& model, OrtAllocator& allocator,
                                           char*& out) {
  out = copy_with(allocator, model.graph_description);
}
void api::ModelMetadataGetVersion(const OrtModelMetadata& model, int64_t& out) {
  out = model.version;
}

void api::ModelMetadataLookupCustomMetadataMap(const OrtModelMetadata& model,
                                               OrtAllocator& allocator, Text key, char*& out) {
  const auto found = model.properties.find(key.chars);
  out = found == model.properties.end() ? nullptr : copy_with(allocator, found->second);
}

void api::ModelMetadataGetCustomMetadataMapKeys(const OrtModelMetadata& model,
                                                OrtAllocator& allocator, char**& keys,
                                                int64_t& count) {
  count = std::ssize(model.properties);
  keys =
      count == 0 ? nullptr : static_cast<char**>(allocate_with(allocator, count * sizeof(char*)));
  for (char** next = keys; const auto& [key, value] : model.properties)
    *next++ = copy_with(allocator, key);
}

}  // namespace headrace::ort
