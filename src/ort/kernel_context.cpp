// What a custom operator's kernel asks about its node and its call.
#include "kernel_context.h"

#include <algorithm>

using headrace::Tensor;

OrtKernelContext::OrtKernelContext(const OrtKernelInfo& kernel, headrace::KernelContext& context)
    : info(kernel),
      call(context),
      outputs(kernel.node.outputs.size()),
      unpacked_outputs(outputs.size()) {
  for (const Tensor& input : call.inputs()) inputs.emplace_back(input);
}

void OrtKernelContext::finish() {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::optional<OrtValue>& output = outputs[i];
    if (output && output->is_packed()) copy(output->unpacked(), unpacked_outputs[i]);
  }
}

namespace headrace::ort {
namespace {

// As ONNX Runtime's CUDA provider numbers them.
enum Resource : uint16_t {
  kStream = 10000,
  kHostAllocator = 10003,
  kDeviceId = 10004,
  kLast = 10012
};

template <class T>
const T& attribute(const OrtKernelInfo& info, Text name) {
  const auto found = info.node.attributes.find(name.chars);
  if (found == info.node.attributes.end())
    refuse(std::string("there is no attribute named ") + name.chars);
  const T* value = std::get_if<T>(&found->second);
  if (value == nullptr) refuse(std::string("the attribute ") + name.chars + " is of another type");
  return *value;
}

template <class T>
void read_list(const OrtKernelInfo& info, Text name, T* buffer, size_t& size) {
  const auto& values = attribute<std::vector<T>>(info, name);
  const size_t room = std::exchange(size, values.size());
  if (buffer == nullptr) return;
  if (room < size) refuse("the attribute needs room for " + std::to_string(size) + " values");
  std::ranges::copy(values, buffer);
}

}  // namespace

void api::KernelInfoGetAttribute_float(const OrtKernelInfo& info, Text name, float& out) {
  out = attribute<float>(info, name);
}
void api::KernelInfoGetAttribute_int64(const OrtKernelInfo& info, Text name, int64_t& out) {
  out = attribute<int64_t>(info, name);
}
void api::KernelInfoGetAttribute_string(const OrtKernelInfo& info, Text name, char* buffer,
                                        size_t& size) {
  write_text(attribute<std::string>(info, name), buffer, size);
}
void api::KernelInfoGetAttribute_tensor(const OrtKernelInfo& info, Text name,
                                        OrtAllocator* /*allocator*/, OrtValue*& out) {
  out = new OrtValue(copy_to(attribute<Tensor>(info, name), Device::cpu()));
}
void api::KernelInfoGetAttributeArray_float(const OrtKernelInfo& info, Text name, float* buffer,
                                            size_t& size) {
  read_list(info, name, buffer, size);
}
void api::KernelInfoGetAttributeArray_int64(const OrtKernelInfo& info, Text name, int64_t* buffer,
                                            size_t& size) {
  read_list(info, name, buffer, size);
}

void api::KernelInfoGetAttributeArray_string(const OrtKernelInfo& info, Text name,
                                             OrtAllocator& allocator, char*** out, size_t& size) {
  const auto& words = attribute<std::vector<std::string>>(info, name);
  size = words.size();
  if (out == nullptr) return;
  *out = size == 0 ? nullptr : static_cast<char**>(allocate_with(allocator, size * sizeof(char*)));
  for (size_t i = 0; i < size; ++i) (*out)[i] = copy_with(allocator, words[i]);
}

void api::CopyKernelInfo(const OrtKernelInfo& info, OrtKernelInfo*& out) {
  out = new OrtKernelInfo(info);
}
void api::KernelInfo_GetInputCount(const OrtKernelInfo& info, size_t& out) {
  out = info.node.inputs.size();
}
void api::KernelInfo_GetOutputCount(const OrtKernelInfo& info, size_t& out) {
  out = info.node.outputs.size();
}
void api::KernelInfo_GetInputName(const OrtKernelInfo& info, size_t index, char* buffer,
                                  size_t& size) {
  write_text(item_at(info.node.inputs, index), buffer, size);
}
void api::KernelInfo_GetOutputName(const OrtKernelInfo& info, size_t index, char* buffer,
                                   size_t& size) {
  write_text(item_at(info.node.outputs, index), buffer, size);
}
void api::KernelInfo_GetInputTypeInfo(const OrtKernelInfo& info, size_t index, OrtTypeInfo*& out) {
  out = new OrtTypeInfo({"", item_at(info.node.input_types, index), std::nullopt});
}
void api::KernelInfo_GetOutputTypeInfo(const OrtKernelInfo& info, size_t index, OrtTypeInfo*& out) {
  out = new OrtTypeInfo({"", item_at(info.output_types, index), std::nullopt});
}
void api::KernelInfo_GetNodeName(const OrtKernelInfo& info, char* buffer, size_t& size) {
  write_text(info.node.name, buffer, size);
}
void api::KernelInfo_GetOperatorDomain(const OrtKernelInfo& info, char* buffer, size_t& size) {
  write_text(info.domain, buffer, size);
}
void api::KernelInfo_GetOperatorType(const OrtKernelInfo& info, char* buffer, size_t& size) {
  write_text(info.type, buffer, size);
}
void api::KernelInfo_GetLogger(const OrtKernelInfo& info, const OrtLogger*& out) {
  out = &info.logger;
}
void api::KernelInfo_GetConfigEntries(const OrtKernelInfo& info, OrtKeyValuePairs*& out) {
  out = new OrtKeyValuePairs{info.config};
}

// Every input arrives with each call, so none need be read ahead.
void api::KernelInfoGetConstantInput_tensor(const OrtKernelInfo& /*info*/, size_t /*index*/,
                                            int& is_constant, const OrtValue*& out) {
  is_constant = 0;
  out = nullptr;
}

void api::KernelInfoGetAllocator(const OrtKernelInfo& info, int memory_type, OrtAllocator*& out) {
  const bool is_on_gpu = info.is_on_gpu && memory_type == kDefaultMemory;
  out = make_allocator(OrtMemoryInfo::of(is_on_gpu ? info.node.device : Device::cpu()));
}

void api::KernelContext_GetInputCount(const OrtKernelContext& context, size_t& out) {
  out = context.inputs.size();
}
void api::KernelContext_GetOutputCount(const OrtKernelContext& context, size_t& out) {
  out = context.outputs.size();
}

void api::KernelContext_GetInput(const OrtKernelContext& context, size_t index,
                                 const OrtValue*& out) {
  const bool is_given = index < context.inputs.size() && context.inputs[index].dtype != DType::none;
  out = is_given ? &context.inputs[index] : nullptr;
}

void api::KernelContext_GetOutput(OrtKernelContext& context, size_t index, const int64_t* sizes,
                                  size_t rank, OrtValue*& out) {
  out = nullptr;
  if (index >= context.outputs.size() || context.info.node.outputs[index].empty()) return;
  const std::vector<int64_t> shape(list(sizes, rank).begin(), list(sizes, rank).end());
  std::optional<OrtValue>& output = context.outputs[index];
  if (!output || output->shape != shape) {
    const DType dtype = context.info.output_types[index];
    if (dtype == DType::none)
      refuse("the type of output " + std::to_string(index) + " is not declared");
    output.emplace(context.unpacked_outputs[index] = context.call.output(index, dtype, shape));
  }
  out = &*output;
}

void api::KernelContext_GetGPUComputeStream(const OrtKernelContext& context, void*& out) {
  out = context.call.stream();
}

void api::KernelContext_GetLogger(const OrtKernelContext& context, const OrtLogger*& out) {
  out = &context.info.logger;
}

void api::KernelContext_GetAllocator(const OrtKernelContext& context, const OrtMemoryInfo& memory,
                                     OrtAllocator*& out) {
  const bool is_shared_with_gpu = memory.name != "Cpu";
  out = make_allocator(memory,
                       is_shared_with_gpu ? std::optional(context.call.stream()) : std::nullopt);
}

void api::KernelContext_GetScratchBuffer(const OrtKernelContext& context,
                                         const OrtMemoryInfo& memory, size_t bytes, void*& out) {
  out =
      context.call.scratch(memory.device() == Device::cpu() ? Memory::host : Memory::device, bytes)
          .data();
}

// The handles of cuBLAS and cuDNN are null, and the provider's hints zero.
void api::KernelContext_GetResource(const OrtKernelContext& context, int /*version*/, int resource,
                                    void*& out) {
  if (resource < kStream || resource > kLast)
    refuse("there is no resource " + std::to_string(resource));
  out = nullptr;
  if (resource == kStream) out = context.call.stream();
  // NOLINTNEXTLINE(performance-no-int-to-ptr): small values travel in the pointer.
  if (resource == kDeviceId)
    out = reinterpret_cast<void*>(intptr_t{context.info.node.device.index});
  if (resource == kHostAllocator) {
    GetAllocatorWithDefaultOptions(reinterpret_cast<OrtAllocator*&>(out));
  }
}

void api::KernelContext_ParallelFor(const OrtKernelContext& context, TaskFunction task,
                                    size_t count, size_t /*batches*/, void* parameter) {
  if (task == nullptr) refuse("the task is null");
  context.call.parallel_for(static_cast<int64_t>(count),
                            [&](int64_t index) { task(parameter, index); });
}

}  // namespace headrace::ort
