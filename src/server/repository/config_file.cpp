#include "repository/config_file.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>
#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <algorithm>
#include <array>
#include <functional>

#include "encoding/utf8.h"
#include "repository/config_message.h"
#include "support/failure.h"
#include "support/json_reader.h"
#include "support/protobuf_json.h"

namespace headrace::server {
namespace {

namespace pb = google::protobuf;
using Message = inference::ModelConfig;
using InstanceGroup = inference::ModelInstanceGroup;
using Accelerator = inference::ModelOptimizationPolicy::ExecutionAccelerators::Accelerator;

constexpr std::string_view kThreads = "intra_op_thread_count", kMemoryLimit = "gpu_mem_limit",
                           kTf32 = "use_tf32", kPaddingMask = "padding_mask";

void parse_pbtxt(const std::string& text, Message& message) {
  struct : pb::io::ErrorCollector {
    void AddError(int line, int column, const std::string& message) override {
      if (first.empty())
        first = server::text("line {}, column {}: {}", line + 1, column + 1, message);
    }
    std::string first;
  } errors;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  if (!parser.ParseFromString(as_utf8(text), &message)) reject("config.pbtxt, {}", errors.first);
}

void parse_json(const std::string& text, Message& message) {
  // protobuf's reader takes no comments and no byte-order mark.
  rapidjson::StringBuffer plain;
  rapidjson::Writer<rapidjson::StringBuffer> writer(plain);
  JsonBody(text).root().Accept(writer);
  const auto status = pb::util::JsonStringToMessage(plain.GetString(), &message);
  if (!status.ok())
    reject("the JSON configuration is wrong: {}", on_one_line(status.message().as_string()));
}

bool runs_in_python(const Message& config) { return config.backend() == "python"; }

void fill_identity(Message& config, const std::string& name, bool has_python_file) {
  if (config.name().empty()) config.set_name(name);
  if (config.name() != name) {
    reject("the configuration names the model {}, but its folder is {}", quote(config.name()),
           quote(name));
  }
  if (config.platform() == "ensemble" || config.has_ensemble_scheduling()) {
    if (config.ensemble_scheduling().step().empty()) reject("the ensemble has no steps");
    config.set_platform("ensemble");
    return;
  }
  const std::string& filename = config.default_model_filename();
  if (config.backend().empty() && config.platform().empty() &&
      (filename.empty() ? has_python_file : filename.ends_with(".py"))) {
    config.set_backend("python");
  }
  if (runs_in_python(config)) {
    if (filename.empty()) config.set_default_model_filename("model.py");
    return;
  }
  if (config.platform().empty()) config.set_platform("onnxruntime_onnx");
  if (config.backend().empty()) config.set_backend("onnxruntime");
  if (config.platform() != "onnxruntime_onnx" || config.backend() != "onnxruntime") {
    refuse(Status::unsupported,
           "the model needs {}, and only ONNX models, Python models and ensembles are served",
           quote(config.backend() == "onnxruntime" ? config.platform() : config.backend()));
  }
  if (config.default_model_filename().empty()) config.set_default_model_filename("model.onnx");
}

void fill_group(InstanceGroup& group, bool is_python, const Surroundings& surroundings) {
  constexpr int kMostInstances = 256;
  const std::vector<int>& gpus = surroundings.gpus;
  const auto is_usable = [&](int index) { return std::ranges::count(gpus, index) > 0; };
  // With KIND_MODEL, a Python model chooses its devices itself.
  if (group.kind() == InstanceGroup::KIND_AUTO ||
      (group.kind() == InstanceGroup::KIND_MODEL && !is_python)) {
    // To a Python model, a GPU instance means CUDA.
    const bool suits = !is_python || surroundings.gpu_kind == Device::Kind::cuda;
    const bool has_gpus = suits && !gpus.empty() && std::ranges::all_of(group.gpus(), is_usable);
    group.set_kind(has_gpus ? InstanceGroup::KIND_GPU : InstanceGroup::KIND_CPU);
    if (!has_gpus) group.clear_gpus();
  }
  if (group.count() == 0)
    group.set_count(group.kind() == InstanceGroup::KIND_CPU && !is_python ? 2 : 1);
  if (group.count() < 0 || group.count() > kMostInstances) {
    reject("instance group {} has count {}, which is not from 1 to {}", quote(group.name()),
           group.count(), kMostInstances);
  }
  if (group.kind() != InstanceGroup::KIND_GPU) {
    if (group.gpus().empty()) return;
    reject("instance group {} is {} but lists gpus", quote(group.name()),
           InstanceGroup::Kind_Name(group.kind()));
  }
  if (gpus.empty()) {
    reject(
        "instance group {} is KIND_GPU, but no GPU can be used ({}); "
        "KIND_AUTO takes one only if it is there",
        quote(group.name()), surroundings.gpu_problem);
  }
  if (group.gpus().empty()) group.mutable_gpus()->Add(gpus.begin(), gpus.end());
  for (const int index : group.gpus()) {
    if (is_usable(index)) continue;
    reject("instance group {} lists GPU {}, but those that can be used are {}", quote(group.name()),
           index, describe(Shape(gpus.begin(), gpus.end())));
  }
}

void fill_groups(Message& config, const Surroundings& surroundings) {
  if (config.instance_group().empty()) config.add_instance_group()->set_name(config.name());
  for (int i = 0; i < config.instance_group_size(); ++i) {
    InstanceGroup& group = *config.mutable_instance_group(i);
    if (group.name().empty()) group.set_name(text("{}_{}", config.name(), i));
    fill_group(group, runs_in_python(config), surroundings);
  }
  if (std::ranges::all_of(config.instance_group(), &InstanceGroup::passive)) {
    reject("every instance group is passive, so nothing would run");
  }
}

template <class Preferring>
void fill_preferred_size(Preferring& batching, int max_batch_size) {
  if (batching.preferred_batch_size().empty() && max_batch_size > 0) {
    batching.add_preferred_batch_size(max_batch_size);
  }
}

/// These wait for auto-completion, which may set max_batch_size.
void fill_scheduler(Message& config) {
  if (config.has_dynamic_batching()) {
    fill_preferred_size(*config.mutable_dynamic_batching(), config.max_batch_size());
  }
  if (!config.has_sequence_batching()) return;
  inference::ModelSequenceBatching& batching = *config.mutable_sequence_batching();
  if (batching.max_sequence_idle_microseconds() == 0) {
    batching.set_max_sequence_idle_microseconds(1'000'000);
  }
  if (batching.has_oldest())
    fill_preferred_size(*batching.mutable_oldest(), config.max_batch_size());
}

template <class T>
std::optional<T> number_parameter(const Message& config, std::string_view key) {
  const auto found = config.parameters().find(std::string(key));
  if (found == config.parameters().end()) return std::nullopt;
  const std::optional<T> number = parse_number<T>(found->second.string_value());
  if (!number) {
    reject("parameter {} is {}, not a number that it can take", quote(key),
           quote(found->second.string_value()));
  }
  return number;
}

/// The one setting of an accelerator that means something here: TensorRT's precision.
std::optional<DType> precision_in(const Accelerator& accelerator, const std::string& key) {
  if (accelerator.name() != "tensorrt" || key != "precision_mode") return std::nullopt;
  const std::optional<DType> dtype = from_wire_name(accelerator.parameters().at(key));
  return dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16 ? dtype : std::nullopt;
}

/// ONNX Runtime's own CUDA options stand under an accelerator of this name.
std::optional<bool> tf32_in(const Accelerator& accelerator, const std::string& key) {
  if (accelerator.name() != "cuda" || key != kTf32) return std::nullopt;
  const std::string& given = accelerator.parameters().at(key);
  const std::string word = lower_case(given);
  if (word == "1" || word == "true") return true;
  if (word == "0" || word == "false") return false;
  reject("the CUDA option {} is {}, not 0 or 1", quote(key), quote(given));
}

void add_ignored_settings(const Accelerator& accelerator, std::vector<std::string>& paths) {
  const std::string path = "optimization.execution_accelerators." + accelerator.name();
  if (accelerator.parameters().empty()) paths.push_back(path);
  for (const auto& [key, value] : accelerator.parameters()) {
    if (!precision_in(accelerator, key) && !tf32_in(accelerator, key).has_value())
      paths.push_back(text("{}.{}", path, key));
  }
}

bool is_ignored(const pb::FieldDescriptor& field) {
  constexpr std::array<std::string_view, 14> kIgnored = {
      "cc_model_filenames",
      "host_policy",
      "is_non_linear_format_io",
      "is_shape_tensor",
      "iterative_sequence",
      "max_inflight_requests",
      "model_namespace",
      "model_repository_agents",
      "profile",
      "rate_limiter",
      "runtime",
      "secondary_devices",
      "use_growable_memory",
      "use_same_buffer_for_input_output",
  };
  if (field.containing_type() == inference::ModelOptimizationPolicy::descriptor()) {
    return field.name() != "execution_accelerators";
  }
  return std::ranges::find(kIgnored, field.name()) != kIgnored.end();
}

using VisitField =
    std::function<void(const pb::Message&, const pb::FieldDescriptor&, const std::string& path)>;

/// Visits each field that is set, at any depth, but not within maps or ignored fields.
void for_each_field(const pb::Message& message, const std::string& prefix,
                    const VisitField& visit) {
  const pb::Reflection& reflection = *message.GetReflection();
  std::vector<const pb::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const pb::FieldDescriptor* field : fields) {
    const std::string path = prefix + field->name();
    visit(message, *field, path);
    if (field->message_type() == nullptr || field->is_map() || is_ignored(*field)) continue;
    if (!field->is_repeated()) {
      for_each_field(reflection.GetMessage(message, field), path + '.', visit);
      continue;
    }
    for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
      for_each_field(reflection.GetRepeatedMessage(message, field, i), path + '.', visit);
    }
  }
}

/// protobuf lets any number stand for an enumerator.
void check_enumerator(const pb::Message& message, const pb::FieldDescriptor& field,
                      const std::string& path) {
  if (field.enum_type() == nullptr) return;
  const int number = message.GetReflection()->GetEnumValue(message, &field);
  if (field.enum_type()->FindValueByNumber(number) == nullptr)
    reject("{} cannot be {}", path, number);
}

}  // namespace

ConfigFile::ConfigFile(const std::string& model_name, const std::string& text, Syntax syntax,
                       const Surroundings& surroundings)
    : gpu_kind_(surroundings.gpu_kind) {
  const auto message = std::make_shared<Message>();
  const auto parse = syntax == Syntax::json ? parse_json : parse_pbtxt;
  parse(text, *message);
  for_each_field(*message, "", check_enumerator);
  fill_identity(*message, model_name, surroundings.has_python_file);
  if (runs_in_python(*message) && message->sequence_batching().iterative_sequence())
    refuse(Status::unsupported, "iterative_sequence, or rescheduling a request, is not supported");
  if (message->model_transaction_policy().decoupled() && !runs_in_python(*message) &&
      !message->has_ensemble_scheduling()) {
    refuse(Status::unsupported, "an ONNX model gives one response, so it cannot be decoupled");
  }
  if (message->version_policy().policy_choice_case() ==
      inference::ModelVersionPolicy::POLICY_CHOICE_NOT_SET) {
    message->mutable_version_policy()->mutable_latest()->set_num_versions(1);
  }
  if (!message->has_ensemble_scheduling()) fill_groups(*message, surroundings);
  message_ = message;
}

std::vector<EnsembleStep> ConfigFile::steps() const { return read_steps(*message_); }

std::vector<int64_t> ConfigFile::choose_versions(std::vector<int64_t> available) const {
  const inference::ModelVersionPolicy& policy = message_->version_policy();
  if (policy.has_latest()) {
    const size_t kept =
        std::min<size_t>(std::max(policy.latest().num_versions(), 1U), available.size());
    available.erase(available.begin(), available.end() - static_cast<ptrdiff_t>(kept));
  } else if (policy.has_specific()) {
    const auto& listed = policy.specific().versions();
    std::erase_if(available,
                  [&](int64_t version) { return std::ranges::count(listed, version) == 0; });
  }
  return available;
}

bool ConfigFile::is_python() const { return runs_in_python(*message_) && steps().empty(); }

const std::string& ConfigFile::model_filename() const { return message_->default_model_filename(); }

std::vector<std::string> ConfigFile::operator_libraries() const {
  const auto& names = message_->model_operations().op_library_filename();
  return {names.begin(), names.end()};
}

std::string ConfigFile::parameter(const std::string& key) const {
  const auto found = message_->parameters().find(key);
  return found == message_->parameters().end() ? "" : found->second.string_value();
}

std::vector<std::pair<std::string, std::string>> ConfigFile::code_references() const {
  std::vector<std::pair<std::string, std::string>> references;
  for (const std::string& library : operator_libraries())
    references.emplace_back("an op_library_filename", library);
  if (!is_python()) return references;
  references.emplace_back("a Python file", model_filename());
  if (const std::string environment = parameter("EXECUTION_ENV_PATH"); !environment.empty())
    references.emplace_back("an EXECUTION_ENV_PATH", environment);
  return references;
}

std::string to_json(const Message& message) {
  JsonWriter json;
  write_message(json, message);
  return json.finish();
}

std::string ConfigFile::to_json() const { return server::to_json(*message_); }

std::vector<python::Placement> ConfigFile::python_placements() const {
  constexpr std::string_view kPrefix = "KIND_";
  std::vector<python::Placement> placements;
  for (const InstanceGroup& group : message_->instance_group()) {
    if (group.passive()) continue;
    const std::string kind = InstanceGroup::Kind_Name(group.kind()).substr(kPrefix.size());
    for (int i = 0; i < group.count(); ++i) {
      const std::string name = text("{}_{}", group.name(), i);
      if (group.gpus().empty()) placements.push_back({name, kind});
      for (const int gpu : group.gpus()) placements.push_back({name, kind, gpu});
    }
  }
  return placements;
}

std::vector<Placement> ConfigFile::placements() const {
  std::vector<Placement> placements;
  const auto add = [&](Device device, int count) {
    const auto found = std::ranges::find(placements, device, &Placement::device);
    (found != placements.end() ? *found : placements.emplace_back(Placement{device, 0}))
        .instances += count;
  };
  for (const InstanceGroup& group : message_->instance_group()) {
    if (group.passive()) continue;
    if (group.kind() == InstanceGroup::KIND_CPU) add(Device::cpu(), group.count());
    for (const int index : group.gpus()) add({gpu_kind_, index}, group.count());
  }
  return placements;
}

SessionOptions ConfigFile::apply_parameters(SessionOptions options) const {
  if (const int threads = number_parameter<uint8_t>(*message_, kThreads).value_or(0)) {
    options.threads = threads;
    options.thread_pool = nullptr;
  }
  options.gpu_mem_limit = number_parameter<size_t>(*message_, kMemoryLimit).value_or(0);
  options.use_tf32 = number_parameter<int>(*message_, kTf32).value_or(1) != 0;
  for (const Accelerator& accelerator :
       message_->optimization().execution_accelerators().gpu_execution_accelerator()) {
    for (const auto& [key, value] : accelerator.parameters()) {
      const std::optional<DType> precision = precision_in(accelerator, key);
      if (precision && options.device != Device::cpu()) options.precision = *precision;
      options.use_tf32 &= tf32_in(accelerator, key).value_or(true);
    }
  }
  if (const std::string mask = parameter(std::string(kPaddingMask)); !mask.empty())
    options.padding_mask = mask;
  return options;
}

std::vector<std::string> ConfigFile::ignored_fields() const {
  std::vector<std::string> paths;
  for_each_field(*message_, "", [&](const pb::Message&, const auto& field, const auto& path) {
    if (is_ignored(field) && std::ranges::count(paths, path) == 0) paths.push_back(path);
  });
  const auto& accelerators = message_->optimization().execution_accelerators();
  for (const Accelerator& gpu : accelerators.gpu_execution_accelerator())
    add_ignored_settings(gpu, paths);
  for (const Accelerator& cpu : accelerators.cpu_execution_accelerator())
    add_ignored_settings(cpu, paths);
  for (const auto& [key, value] : message_->parameters()) {
    if (is_python()) break;
    if (key != kThreads && key != kMemoryLimit && key != kTf32 && key != kPaddingMask)
      paths.push_back("parameters." + key);
  }
  if (is_python() && !message_->batch_input().empty()) paths.emplace_back("batch_input");
  if (message_->has_ensemble_scheduling()) {
    if (!message_->instance_group().empty()) paths.emplace_back("instance_group");
    if (!message_->model_warmup().empty()) paths.emplace_back("model_warmup");
  }
  std::ranges::sort(paths);
  return paths;
}

ModelConfig ConfigFile::complete(const Declared& declared, const Completion& completion,
                                 const std::filesystem::path& folder) const {
  const auto message = std::make_shared<Message>(*message_);
  const bool is_onnx = !message->has_ensemble_scheduling() && !is_python();
  if (is_onnx && completion.enabled) auto_complete(*message, declared, completion);
  fill_scheduler(*message);
  if (is_onnx) reshape_scalars(*message, declared);
  if (is_onnx) check_against(*message, declared);
  ModelConfig plain = to_plain(message, folder);
  if (is_onnx) note_differences(*message_, declared, plain);
  return plain;
}

}  // namespace headrace::server
