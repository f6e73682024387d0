#include "runtime/signature.h"

#include <algorithm>

#include "base/fail.h"
#include "base/memory.h"
#include "base/symbolic/symbols.h"

namespace headrace::runtime {
namespace {

std::string quoted_names(const std::vector<TensorInfo>& infos) {
  if (infos.empty()) return "none";
  return join(infos, ", ", [](const TensorInfo& info) { return text("'{}'", info.name); });
}

std::string declared_shape(const std::vector<Extent>& shape) {
  return text("[{}]", join(shape, ", ", [](const Extent& extent) {
                if (extent.size) return std::to_string(*extent.size);
                return extent.name.empty() ? "?" : extent.name;
              }));
}

}  // namespace

Signature::Signature(const lower::Lowering& model, Device device) : device_(device) {
  for (const onnx::Declaration& input : model.graph().inputs) {
    inputs_.push_back({input.info, model.has_default(input)});
    auto& list = model.has_default(input) ? defaulted_ : required_;
    list.push_back(input.info);
  }
  for (const onnx::Declaration& output : model.graph().outputs) outputs_.push_back(output.info);
}

template <class Named>
void Signature::require_names(const Named& given) const {
  std::vector<TensorInfo> missing;
  size_t known = 0;
  for (const Input& input : inputs_) {
    if (given.contains(input.info.name)) {
      ++known;
    } else if (!input.has_default && !input.info.optional) {
      missing.push_back(input.info);
    }
  }
  for (auto entry = given.begin(); known < given.size() && entry != given.end(); ++entry) {
    const auto matches = [&](const Input& input) { return input.info.name == entry->first; };
    if (std::ranges::any_of(inputs_, matches)) continue;
    fail(ErrorKind::invalid_argument, "the model has no input named '{}'; its inputs are {}",
         entry->first, quoted_names(required_));
  }
  if (missing.empty()) return;
  fail(ErrorKind::invalid_argument, "the required input{} {} {} missing",
       missing.size() == 1 ? "" : "s", quoted_names(missing), missing.size() == 1 ? "is" : "are");
}

void Signature::require_device(std::string_view role, const std::string& name,
                               Device device) const {
  if (device == Device::cpu() || device == device_) return;
  fail(ErrorKind::invalid_argument, "{} '{}' is on {}, but the session runs on {}", role, name,
       device, device_);
}

void Signature::require_type(const TensorInfo& info, const Tensor& value,
                             const std::string& name) const {
  // The type of a sequence's items may be left open.
  if (info.dtype == DType::none || (info.optional && value.dtype() == DType::none)) return;
  if (value.dtype() != info.dtype) {
    fail(ErrorKind::invalid_argument, "input '{}' {} type {}, but the model takes {}", name,
         name == info.name ? "has" : "holds a value of", value.dtype(), info.dtype);
  }
  require_device("input", name, value.device());
  if (info.dtype == DType::sequence) {
    for (const Tensor& item : value.items()) require_type(info.contents[0], item, name);
  } else if (info.dtype == DType::map) {
    require_type(info.contents[0], value.keys(), name);
    require_type(info.contents[1], value.values(), name);
  }
}

void Signature::add_shape(const TensorInfo& info, const std::vector<int64_t>& shape,
                          CallShapes& shapes) {
  const auto fits = [](int64_t size, const Extent& extent) {
    return extent.size.value_or(size) == size;
  };
  // ONNX Runtime takes anything for a scalar. Programs rely on that to give one as `[1]`, and some
  // converters write a shape with no axes where they know none.
  if (info.shape && !info.shape->empty() && !std::ranges::equal(shape, *info.shape, fits)) {
    fail(ErrorKind::invalid_argument, "input '{}' has shape {}, but the model takes {}", info.name,
         shape, declared_shape(*info.shape));
  }
  if (std::ranges::any_of(shape,
                          [](int64_t size) { return size < 0 || size > kSizeBounds.highest; })) {
    fail(ErrorKind::invalid_argument, "input '{}' has the impossible shape {}", info.name, shape);
  }
  shapes.ranks.back() = static_cast<int>(shape.size());
  shapes.symbols.insert(shapes.symbols.end(), shape.begin(), shape.end());
}

std::vector<Tensor> Signature::accept(const NamedTensors& inputs, CallShapes& shapes) const {
  require_names(inputs);
  std::vector<Tensor> tensors;
  tensors.reserve(inputs.size());
  for (const auto& [info, has_default] : inputs_) {
    shapes.ranks.push_back(lower::Lowering::kDefault);
    const auto found = inputs.find(info.name);
    if (found == inputs.end() && has_default) continue;
    const Tensor& tensor =
        tensors.emplace_back(found == inputs.end() ? Tensor::none() : found->second);
    require_type(info, tensor, info.name);
    if (tensor.dtype() == DType::none) {
      shapes.ranks.back() = lower::Lowering::kNone;
    } else {
      add_shape(info, tensor.shape(), shapes);
    }
  }
  return tensors;
}

CallShapes Signature::accept(const NamedShapes& input_shapes) const {
  require_names(input_shapes);
  CallShapes shapes;
  for (const auto& [info, has_default] : inputs_) {
    shapes.ranks.push_back(lower::Lowering::kDefault);
    const auto found = input_shapes.find(info.name);
    if (found != input_shapes.end()) {
      add_shape(info, found->second, shapes);
    } else if (!has_default) {
      shapes.ranks.back() = lower::Lowering::kNone;
    }
  }
  return shapes;
}

void Signature::accept(const RunOptions& options) const {
  if (!outputs_.empty()) require_device("output", outputs_.front().name, options.output_device);
  const auto require_output = [&](const std::string& name) {
    if (std::ranges::find(outputs_, name, &TensorInfo::name) != outputs_.end()) return;
    fail(ErrorKind::invalid_argument, "the model has no output named '{}'; its outputs are {}",
         name, quoted_names(outputs_));
  };
  std::ranges::for_each(options.wanted_outputs, require_output);
  for (const auto& [name, device] : options.output_devices) {
    require_output(name);
    require_device("output", name, device);
  }
  for (const auto& [name, tensor] : options.output_buffers) {
    require_output(name);
    require_device("the buffer for output", name, tensor.device());
  }
}

bool Signature::has_fixed_shapes() const {
  return std::ranges::all_of(required_, [](const TensorInfo& info) {
    return info.shape &&
           std::ranges::all_of(*info.shape, [](const Extent& e) { return e.size.has_value(); });
  });
}

std::optional<CallShapes> Signature::guess(int64_t size) const {
  CallShapes shapes;
  for (const auto& [info, has_default] : inputs_) {
    shapes.ranks.push_back(lower::Lowering::kDefault);
    if (has_default) continue;
    if (!info.shape) return std::nullopt;
    std::vector<int64_t> shape;
    for (const Extent& extent : *info.shape) shape.push_back(extent.size.value_or(size));
    add_shape(info, shape, shapes);
  }
  return shapes;
}

std::string Signature::describe(const CallShapes& shapes) const {
  constexpr size_t kMostListed = 6;
  std::vector<std::string> parts;
  auto size = shapes.symbols.begin();
  for (size_t i = 0; i < inputs_.size() && parts.size() <= kMostListed; ++i) {
    if (shapes.ranks[i] < 0) continue;
    const std::vector<int64_t> shape(size, size + shapes.ranks[i]);
    size += shapes.ranks[i];
    parts.push_back(parts.size() == kMostListed ? "..."
                                                : text("'{}' is {}", inputs_[i].info.name, shape));
  }
  return parts.empty() ? "no inputs" : "input " + join(parts);
}

}  // namespace headrace::runtime
