#include "runtime/customise.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "headrace/system.h"

namespace headrace::runtime {
namespace {

onnx::ExternalData external_data(const SessionOptions& options) {
  return {options.external_data_folder,
          [&options](const std::string& name) { return options.initializers.contains(name); }};
}

void seed_random_operators(onnx::Graph& graph, uint64_t seed) {
  for (onnx::Node& node : graph.nodes) {
    const uint64_t own = key_of(seed, to_string(node)).low % (1 << 24);  // Exact in a float.
    const std::string& type = node.op_type;
    if (node.domain.empty() && type == "Dropout" && node.opset >= 12)
      node.attributes.emplace("seed", static_cast<int64_t>(own));
    if (node.domain.empty() &&
        (type.starts_with("Random") || type == "Bernoulli" || type == "Multinomial"))
      node.attributes.emplace("seed", static_cast<float>(own));
    for (auto& [name, attribute] : node.attributes) {
      if (auto* body = std::get_if<std::shared_ptr<onnx::Graph>>(&attribute))
        seed_random_operators(**body, seed);
    }
  }
}

onnx::Model customised(onnx::Model model, const SessionOptions& options) {
  onnx::for_each_graph(model.graph, [&](const onnx::Graph& graph) {
    for (const onnx::Initializer& own : graph.initializers) {
      const auto given = options.initializers.find(own.name.text);
      if (given == options.initializers.end()) continue;
      const auto& [name, tensor] = *given;
      if (tensor.dtype() != own.tensor.dtype() || tensor.shape() != own.tensor.shape()) {
        fail(ErrorKind::invalid_argument, "initializer '{}' is {} {}, but {} {} was given for it",
             name, own.tensor.dtype(), own.tensor.shape(), tensor.dtype(), tensor.shape());
      }
      copy(tensor, own.tensor);
    }
  });
  if (options.seed) seed_random_operators(model.graph, *options.seed);
  for (auto* declarations : {&model.graph.inputs, &model.graph.outputs}) {
    for (onnx::Declaration& declaration : *declarations) {
      if (!declaration.info.shape) continue;
      for (Extent& extent : *declaration.info.shape) {
        const auto fixed = options.fixed_sizes.find(extent.name);
        if (extent.size || fixed == options.fixed_sizes.end()) continue;
        if (fixed->second < 0)
          fail(ErrorKind::invalid_argument, "the size '{}' cannot be {}", extent.name,
               fixed->second);
        extent = {fixed->second, ""};
      }
    }
  }
  return model;
}

CustomNode describe(const onnx::Node& node, std::span<const DType> input_types, Device device) {
  CustomNode described{node.name, node.opset, {}, {}, {}, {input_types.begin(), input_types.end()},
                       device};
  for (const onnx::Name& input : node.inputs) described.inputs.push_back(input.text);
  for (const onnx::Name& output : node.outputs) described.outputs.push_back(output.text);
  for (const auto& [name, attribute] : node.attributes) {
    std::visit(
        [&]<class T>(const T& value) {
          if constexpr (std::is_constructible_v<CustomNode::Attribute, std::in_place_type_t<T>, T>)
            described.attributes.emplace(name, value);
        },
        attribute);
  }
  return described;
}

class CustomKernelContext final : public KernelContext {
 public:
  CustomKernelContext(const CustomKernel& kernel, std::span<const Tensor> inputs,
                      size_t output_count, lower::StepContext& step)
      : kernel_(kernel), inputs_(inputs), step_(step), outputs_(output_count, Tensor::none()) {}

  lower::Tensors run() && {
    step_.enqueue([this](void* stream) {
      stream_ = static_cast<Stream>(stream);
      try {
        kernel_.run(*this);
      } catch (const Error&) {
        throw;
      } catch (const std::exception& error) {
        fail(ErrorKind::invalid_argument, "{}", error.what());
      }
    });
    // Work on the stream may be reading or writing the host's memory.
    const auto is_on_host = [](Memory memory) { return memory == Memory::host; };
    if (!on_host_.empty() || std::ranges::any_of(kernel_.outputs, is_on_host)) step_.wait();
    return std::move(outputs_);
  }

  std::span<const Tensor> inputs() const override { return inputs_; }
  Stream stream() const override { return stream_; }

  Tensor output(size_t index, DType dtype, std::vector<int64_t> shape) override {
    if (index >= outputs_.size())
      fail(ErrorKind::invalid_argument, "there is no output {} among {}", index, outputs_.size());
    const Memory memory = kernel_.outputs[std::min(index, kernel_.outputs.size() - 1)];
    return outputs_[index] = step_.allocate(device_of(memory), dtype, std::move(shape));
  }

  Tensor scratch(Memory memory, size_t bytes) override {
    Tensor block = step_.allocate(device_of(memory), DType::u8, {static_cast<int64_t>(bytes)});
    return (memory == Memory::host ? on_host_ : on_device_).emplace_back(std::move(block));
  }

  void parallel_for(int64_t count, const std::function<void(int64_t)>& task) override {
    step_.parallel_for(count, task);
  }

 private:
  Device device_of(Memory memory) const {
    return memory == Memory::host ? Device::cpu() : step_.device();
  }

  const CustomKernel& kernel_;
  std::span<const Tensor> inputs_;
  lower::StepContext& step_;
  Stream stream_ = nullptr;
  lower::Tensors outputs_, on_host_, on_device_;
};

lower::Opaque as_step(const CustomKernel& kernel, const CustomNode& node) {
  if (!kernel.run || kernel.inputs.empty() || kernel.outputs.empty())
    fail(ErrorKind::invalid_argument, "a custom kernel needs `run`, `inputs` and `outputs`");
  const bool wants_device = std::ranges::count(kernel.inputs, Memory::device) > 0 ||
                            std::ranges::count(kernel.outputs, Memory::device) > 0;
  if (wants_device && node.device.kind == Device::Kind::vulkan) {
    fail(ErrorKind::unsupported,
         "a custom kernel cannot add work to a Vulkan device; have it ask for Memory::host");
  }
  lower::Opaque opaque{
      [kernel, names = node.outputs](std::span<const Tensor> inputs, lower::StepContext& step) {
        lower::Tensors outputs = CustomKernelContext(kernel, inputs, names.size(), step).run();
        for (size_t i = 0; i < names.size(); ++i) {
          if (outputs[i].dtype() == DType::none && !names[i].empty())
            fail(ErrorKind::invalid_argument, "the kernel did not make output '{}'", names[i]);
        }
        return outputs;
      }};
  opaque.sides.clear();
  for (const Memory memory : kernel.inputs)
    opaque.sides.push_back(memory == Memory::host ? lower::Side::host : lower::Side::device);
  return opaque;
}

}  // namespace

onnx::Model read_model(const std::filesystem::path& path, const SessionOptions& options) {
  return customised(onnx::load_model(path, external_data(options), options.thread_pool.get()),
                    options);
}

onnx::Model read_model(std::string_view bytes, const SessionOptions& options) {
  return customised(onnx::parse_model(bytes, external_data(options), options.thread_pool.get()),
                    options);
}

std::vector<lower::ExtraOperator> extra_operators(const SessionOptions& options, Device device) {
  std::vector<lower::ExtraOperator> extras;
  for (const CustomOperator& custom : options.custom_operators) {
    if (!custom.make_kernel)
      fail(ErrorKind::invalid_argument, "the custom operator {} has no `make_kernel`", custom.type);
    extras.push_back({custom.domain == "ai.onnx" ? "" : custom.domain, custom.type,
                      [make = custom.make_kernel, device](const onnx::Node& node,
                                                          std::span<const DType> input_types) {
                        const CustomNode described = describe(node, input_types, device);
                        return as_step(make(described), described);
                      }});
  }
  return extras;
}

}  // namespace headrace::runtime
