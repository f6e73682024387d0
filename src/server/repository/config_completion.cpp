#include <algorithm>
#include <set>

#include "repository/config_message.h"
#include "support/failure.h"

namespace headrace::server {
namespace {

using Message = inference::ModelConfig;

const TensorInfo* find_info(const std::vector<TensorInfo>& infos, const std::string& name) {
  const auto found = std::ranges::find(infos, name, &TensorInfo::name);
  return found == infos.end() ? nullptr : &*found;
}

Shape shape_of(const std::vector<Extent>& extents) {
  Shape shape;
  for (const Extent& extent : extents) shape.push_back(extent.size.value_or(-1));
  return shape;
}

/// The shape that the configuration says the model has, without the batch axis.
template <class Listed>
std::optional<Shape> stated_shape(const Listed& tensor) {
  if (tensor.has_reshape()) return to_shape(tensor.reshape().shape());
  if (tensor.dims().empty()) return std::nullopt;
  return to_shape(tensor.dims());
}

/// The inputs that the server makes, and clients do not send.
std::set<std::string> made_inputs(const Message& config) {
  std::set<std::string> names;
  for (const auto& input : config.batch_input()) {
    names.insert(input.target_name().begin(), input.target_name().end());
  }
  for (const auto& control : config.sequence_batching().control_input())
    names.insert(control.name());
  for (const auto& state : config.sequence_batching().state()) names.insert(state.input_name());
  return names;
}

template <class Tensors>
bool lists(const Tensors& tensors, const std::string& name) {
  return std::ranges::any_of(tensors, [&](const auto& tensor) { return tensor.name() == name; });
}

/// Every first axis must be free, and left out of the shapes that the configuration does give.
template <class Tensors>
bool allow_batching(const std::vector<TensorInfo>& infos, const Tensors& listed) {
  return std::ranges::all_of(infos, [&](const TensorInfo& info) {
    if (!is_array(info.dtype)) return true;
    if (!info.shape || info.shape->empty() || info.shape->front().size) return false;
    return std::ranges::none_of(listed, [&](const auto& tensor) {
      const std::optional<Shape> stated = stated_shape(tensor);
      return tensor.name() == info.name && stated && stated->size() == info.shape->size();
    });
  });
}

/// A free first axis may as well be time, and stacking requests along it would mix clients' data.
void fill_batching(Message& config, const Declared& declared, const Completion& completion) {
  if (config.max_batch_size() == 0 && completion.default_batch_size > 0 &&
      allow_batching(declared.inputs, config.input()) &&
      allow_batching(declared.outputs, config.output())) {
    const RowMixing mixing = completion.row_mixing();
    if (mixing == RowMixing::some) return;
    config.set_max_batch_size(completion.default_batch_size);
    if (mixing == RowMixing::unknown) return;
  }
  if (config.max_batch_size() > 1 && !config.has_sequence_batching())
    config.mutable_dynamic_batching();
}

template <class Listed>
void reshape_if_scalar(Listed& tensor, const TensorInfo& info) {
  if (info.shape && info.shape->empty() && stated_shape(tensor) == Shape{1})
    tensor.mutable_reshape()->clear_shape();
}

template <class Listed>
void fill_tensor(Listed& tensor, const TensorInfo& info, bool batches) {
  if (tensor.data_type() == inference::TYPE_INVALID) tensor.set_data_type(to_data_type(info.dtype));
  if (!tensor.dims().empty() || !info.shape) return;
  const Shape shape = shape_of(*info.shape);
  for (size_t axis = batches ? 1 : 0; axis < shape.size(); ++axis) tensor.add_dims(shape[axis]);
  if (tensor.dims().empty()) {  // The protocol's tensors have at least one axis of their own.
    tensor.add_dims(1);
    tensor.mutable_reshape();
  }
}

void check_type(const std::string& name, inference::DataType stated, const TensorInfo& info) {
  const inference::DataType actual = to_data_type(info.dtype);
  if (actual == inference::TYPE_INVALID) {
    refuse(Status::unsupported, "{} is {}, which the protocol cannot carry", quote(name),
           onnx_type_name(info));
  }
  if (stated != actual) {
    reject("the configuration says {} is {}, but in the model it is {}", quote(name),
           DataType_Name(stated), DataType_Name(actual));
  }
}

template <class Listed>
void check_shape(const Listed& tensor, const TensorInfo& info, int max_batch_size) {
  if (!info.shape) return;
  std::optional<Shape> stated = stated_shape(tensor);
  if (!stated) reject("the configuration gives {} no dims", quote(tensor.name()));
  const Shape actual = shape_of(*info.shape);
  if (max_batch_size > 0) stated->insert(stated->begin(), -1);
  const bool batch_fits = max_batch_size == 0 || actual.empty() || actual.front() == -1 ||
                          (actual.front() == 1 && max_batch_size == 1);
  const auto agree = [](int64_t a, int64_t b) { return a == b || a == -1 || b == -1; };
  if (!batch_fits || !std::ranges::equal(*stated, actual, agree)) {
    reject("the configuration gives {} the shape {}{}, but in the model it is {}",
           quote(tensor.name()), describe(*stated),
           max_batch_size > 0 ? " (max_batch_size adds the first axis)" : "", describe(actual));
  }
}

const TensorInfo& require_input(const Declared& declared, const std::string& name) {
  const TensorInfo* info = find_info(declared.inputs, name);
  if (info == nullptr) info = find_info(declared.defaulted_inputs, name);
  if (info == nullptr) {
    reject("the model has no input {}; it has {}", quote(name), names_of(declared.inputs));
  }
  return *info;
}

const TensorInfo& require_output(const Declared& declared, const std::string& name) {
  const TensorInfo* info = find_info(declared.outputs, name);
  if (info == nullptr) {
    reject("the model has no output {}; it has {}", quote(name), names_of(declared.outputs));
  }
  return *info;
}

/// Clients send a file's bytes, such as ImageDecoder takes, as one string.
bool is_string_as_bytes(const inference::ModelInput& input, const TensorInfo& info,
                        int max_batch_size) {
  return input.data_type() == inference::TYPE_STRING && info.dtype == DType::u8 && info.shape &&
         info.shape->size() == 1 && max_batch_size == 0 && stated_shape(input) == Shape{1};
}

/// An export on a sample of one row often fixes the outputs' first axis, though the inputs' is
/// free.
TensorInfo with_free_first_axis(TensorInfo info) {
  if (info.shape && !info.shape->empty() && info.shape->front().size == 1)
    info.shape->front().size.reset();
  return info;
}

void check_inputs(const Message& config, const Declared& declared) {
  const std::set<std::string> made = made_inputs(config);
  for (const std::string& name : made) {
    require_input(declared, name);
    if (lists(config.input(), name)) {
      reject("the server makes {}, so it cannot be listed as an input too", quote(name));
    }
  }
  for (const inference::ModelInput& input : config.input()) {
    const TensorInfo& info = require_input(declared, input.name());
    if (is_string_as_bytes(input, info, config.max_batch_size())) continue;
    check_type(input.name(), input.data_type(), info);
    if (!input.allow_ragged_batch()) check_shape(input, info, config.max_batch_size());
  }
  for (const TensorInfo& info : declared.inputs) {
    if (!info.optional && !made.contains(info.name) && !lists(config.input(), info.name)) {
      reject("the configuration lacks the model's input {}", quote(info.name));
    }
  }
}

}  // namespace

void reshape_scalars(Message& config, const Declared& declared) {
  if (config.max_batch_size() > 0) return;
  for (inference::ModelInput& input : *config.mutable_input())
    reshape_if_scalar(input, require_input(declared, input.name()));
  for (inference::ModelOutput& output : *config.mutable_output())
    reshape_if_scalar(output, require_output(declared, output.name()));
}

void auto_complete(Message& config, const Declared& declared, const Completion& completion) {
  // As in Triton, a configuration that lists both inputs and outputs has said all about batching.
  if (config.input().empty() || config.output().empty())
    fill_batching(config, declared, completion);

  const std::set<std::string> made = made_inputs(config);
  for (const TensorInfo& info : declared.inputs) {
    if (made.contains(info.name) || lists(config.input(), info.name)) continue;
    inference::ModelInput& input = *config.add_input();
    input.set_name(info.name);
    input.set_optional(info.optional);
  }
  if (config.output().empty()) {
    for (const TensorInfo& info : declared.outputs) {
      const bool is_state =
          std::ranges::any_of(config.sequence_batching().state(),
                              [&](const auto& state) { return state.output_name() == info.name; });
      if (!is_state && !wire_name(info.dtype).empty()) config.add_output()->set_name(info.name);
    }
  }

  const bool batches = config.max_batch_size() > 0;
  for (inference::ModelInput& input : *config.mutable_input()) {
    fill_tensor(input, require_input(declared, input.name()), batches);
  }
  for (inference::ModelOutput& output : *config.mutable_output()) {
    fill_tensor(output, require_output(declared, output.name()), batches);
  }
}

void note_differences(const Message& written, const Declared& declared, ModelConfig& plain) {
  for (TensorSpec& input : plain.inputs) {
    input.string_as_bytes =
        input.dtype == DType::string && require_input(declared, input.name).dtype == DType::u8;
  }
  for (TensorSpec& output : plain.outputs) {
    output.dims_are_a_hint = std::ranges::none_of(written.output(), [&](const auto& listed) {
      return listed.name() == output.name && stated_shape(listed);
    });
  }
}

void check_against(const Message& config, const Declared& declared) {
  check_inputs(config, declared);
  for (const inference::ModelOutput& output : config.output()) {
    const TensorInfo& info = require_output(declared, output.name());
    check_type(output.name(), output.data_type(), info);
    const bool is_ragged = std::ranges::any_of(config.batch_output(), [&](const auto& scatter) {
      return std::ranges::count(scatter.target_name(), output.name()) > 0;
    });
    if (is_ragged) continue;
    const int max_batch_size = config.max_batch_size();
    check_shape(output, max_batch_size > 0 ? with_free_first_axis(info) : info, max_batch_size);
  }
  for (const auto& state : config.sequence_batching().state()) {
    check_type(state.input_name(), state.data_type(), require_input(declared, state.input_name()));
    check_type(state.output_name(), state.data_type(),
               require_output(declared, state.output_name()));
  }
}

}  // namespace headrace::server
