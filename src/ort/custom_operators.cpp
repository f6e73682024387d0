// Operators written for ONNX Runtime: registering them, and choosing one for a node.
#include <algorithm>
#include <map>

#include "base/os/library.h"
#include "compat/operator_library.h"
#include "kernel_context.h"

namespace headrace::ort {
namespace {

using Candidates = std::vector<const OrtCustomOp*>;

bool is_for_gpu(const OrtCustomOp& op) {
  const char* provider = op.provider != nullptr ? op.provider(&op) : nullptr;
  return provider != nullptr && provider != std::string_view(compat::kCpuProvider);
}

bool runs_on(const OrtCustomOp& op, Device device) {
  if (!is_for_gpu(op)) return true;
  const std::string_view provider = op.provider(&op);
  return device.kind == Device::Kind::cuda &&
         (provider == compat::kCudaProvider || provider == compat::kTensorRtProvider);
}

int arity(const OrtCustomOp& op, size_t input) {
  return op.version >= 8 && op.input_arity != nullptr ? op.input_arity(&op, input) : kRequired;
}

bool fits(const OrtCustomOp& op, const CustomNode& node) {
  if (op.version >= 17 && op.first_opset != nullptr && op.last_opset != nullptr &&
      (node.opset < op.first_opset(&op) || node.opset > op.last_opset(&op)))
    return false;
  const size_t declared = op.input_count(&op);
  const size_t given = node.input_types.size();
  if (given > declared && (declared == 0 || arity(op, declared - 1) != kVariadic)) return false;
  for (size_t i = 0; i < std::max(declared, given); ++i) {
    const size_t formal = std::min(i, declared - 1);
    const bool is_given = i < given && node.input_types[i] != DType::none;
    if (!is_given) {
      if (arity(op, formal) == kRequired) return false;
      continue;
    }
    const int type = op.input_type(&op, formal);
    const bool takes_any_type = type == 0;
    if (!takes_any_type && type != to_type_number(node.input_types[i])) return false;
  }
  return runs_on(op, node.device) && (node.outputs.empty() || op.output_count(&op) > 0);
}

/// An output of no declared type has that of the first such input.
std::vector<DType> output_types(const OrtCustomOp& op, const CustomNode& node) {
  DType generic = DType::none;
  for (size_t i = std::min(op.input_count(&op), node.input_types.size()); i-- > 0;) {
    if (op.input_type(&op, i) == 0) generic = node.input_types[i];
  }
  std::vector<DType> types;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const int type = op.output_type(&op, std::min(i, op.output_count(&op) - 1));
    types.push_back(type == 0 ? generic : to_dtype(type));
  }
  return types;
}

const OrtCustomOp& choose(const Candidates& candidates, const CustomNode& node) {
  const OrtCustomOp* chosen = nullptr;
  for (const OrtCustomOp* op : candidates) {
    if (fits(*op, node) && (chosen == nullptr || (is_for_gpu(*op) && !is_for_gpu(*chosen))))
      chosen = op;
  }
  if (chosen != nullptr) return *chosen;
  std::string types;
  for (const DType dtype : node.input_types)
    types += (types.empty() ? "" : ", ") + to_string(dtype);
  refuse("no custom kernel takes (" + types + ") at version " + std::to_string(node.opset) +
             " on " + to_string(node.device),
         ErrorKind::unsupported);
}

CustomKernel make_kernel(const OrtCustomOp& op, const std::shared_ptr<const OrtKernelInfo>& info) {
  const bool gives_status = op.version >= 16;
  const OrtApi* api = api_base().get_api(op.version);
  void* created = nullptr;
  if (gives_status && op.create_with_status != nullptr) {
    check(op.create_with_status(&op, api, info.get(), &created));
  } else {
    created = op.create(&op, api, info.get());
  }
  // The operator itself may be gone by the time that the session is.
  const std::shared_ptr<void> state(
      created, [destroy = op.destroy, info](void* kernel) { destroy(kernel); });
  CustomKernel kernel{
      [info, state, compute = op.compute,
       checked = gives_status ? op.compute_with_status : nullptr](KernelContext& call) {
        OrtKernelContext context(*info, call);
        checked != nullptr ? check(checked(state.get(), &context)) : compute(state.get(), &context);
        context.finish();
      }};
  if (!info->is_on_gpu) return kernel;
  kernel.inputs = kernel.outputs = {Memory::device};
  kernel.inputs.resize(std::max<size_t>(op.input_count(&op), 1), Memory::device);
  const bool states_memory = op.version >= 13 && op.input_memory != nullptr;
  if (!states_memory) return kernel;
  for (size_t i = 0; i < op.input_count(&op); ++i) {
    if (op.input_memory(&op, i) == kHostInput) kernel.inputs[i] = Memory::host;
  }
  return kernel;
}

void register_with(OrtSessionOptions& options, const os::Library& library, const char* name) {
  using Register = OrtStatus* (*)(OrtSessionOptions*, const OrtApiBase*);
  const auto function = library.function<Register>(name);
  if (function == nullptr) refuse(std::string("there is no function named ") + name + " to call");
  check(function(&options, &api_base()));
}

}  // namespace

std::vector<CustomOperator> custom_operators(const OrtSessionOptions& options,
                                             const OrtLogger& logger) {
  std::map<std::pair<std::string, std::string>, Candidates> by_name;
  for (const OrtCustomOpDomain& domain : options.domains) {
    for (const OrtCustomOp* op : domain.operators)
      by_name[{domain.name, op->name(op)}].push_back(op);
  }
  std::vector<CustomOperator> operators;
  for (const auto& entry : by_name) {
    const auto make = [entry, logger, config = options.config](const CustomNode& node) {
      const OrtCustomOp& op = choose(entry.second, node);
      return make_kernel(op, std::make_shared<OrtKernelInfo>(OrtKernelInfo{
                                 node, entry.first.first, entry.first.second,
                                 output_types(op, node), is_for_gpu(op), logger, config}));
    };
    operators.push_back({entry.first.first, entry.first.second, make});
  }
  return operators;
}

void api::CreateCustomOpDomain(Text name, OrtCustomOpDomain*& out) {
  out = new OrtCustomOpDomain{name.chars, {}};
}

void api::CustomOpDomain_Add(OrtCustomOpDomain& domain, const OrtCustomOp& op) {
  domain.operators.push_back(&op);
}

void api::AddCustomOpDomain(OrtSessionOptions& options, OrtCustomOpDomain& domain) {
  options.domains.push_back(domain);
}

// The library is never unloaded, since a run in the background may outlive its session.
void api::RegisterCustomOpsLibrary(OrtSessionOptions& options, Text path, void** handle) {
  const os::Library library = os::Library::open(path.chars);
  if (handle != nullptr) *handle = library.native_handle();
  register_with(options, library, "RegisterCustomOps");
}

void api::RegisterCustomOpsLibrary_V2(OrtSessionOptions& options, PathText path) {
  register_with(options, os::Library::open(path.chars), "RegisterCustomOps");
}

void api::RegisterCustomOpsUsingFunction(OrtSessionOptions& options, Text name) {
  register_with(options, os::Library::global_scope(), name.chars);
}

}  // namespace headrace::ort

void headrace_load_operator_library(const std::filesystem::path& path,
                                    std::vector<headrace::CustomOperator>& operators) {
  OrtSessionOptions options;
  headrace::ort::api::RegisterCustomOpsLibrary_V2(options, {path.c_str()});
  for (auto& loaded : headrace::ort::custom_operators(options, {}))
    operators.push_back(std::move(loaded));
}
