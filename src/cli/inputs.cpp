#include "inputs.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <ranges>

#include "base/os/error.h"
#include "base/os/file.h"
#include "elements.h"
#include "headrace/system.h"
#include "npz.h"
#include "reject.h"

namespace headrace::cli {
namespace {

namespace fs = std::filesystem;

const TensorInfo* find_input(const Session& session, std::string_view name) {
  const auto found = std::ranges::find(session.inputs(), name, &TensorInfo::name);
  return found == session.inputs().end() ? nullptr : &*found;
}

bool is_lfs_pointer(const fs::path& path) {
  constexpr std::string_view kStart = "version https://git-lfs";
  std::string start(kStart.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kStart;
}

/// Tensors that have no name of their own get an empty one.
std::vector<NamedTensor> read_file(const fs::path& path) {
  if (!os::is_readable(path)) {
    reject("cannot read '{}': {}", path.string(), os::last_error());
  }
  if (!is_regular_file(path)) reject("'{}' is not a regular file", path.string());
  if (is_lfs_pointer(path))
    reject("'{}' is a Git LFS pointer; run `git lfs pull` to fetch the file", path.string());
  if (path.extension() == ".pb") return {{"", read_tensor_proto(path)}};
  const os::File file(path);
  file.watch_all();
  if (path.extension() == ".npy")
    return {{"", os::read_consistently(file, [&] { return read_npy(path); })}};
  if (path.extension() == ".npz")
    return os::read_consistently(file, [&] { return read_npz(path); });
  reject("cannot tell the format of '{}': inputs are .npy, .npz or .pb files", path.string());
}

/// Reads FILE or NAME=FILE.
std::vector<NamedTensor> read_argument(const Session& session, const std::string& argument) {
  const size_t equals = argument.find('=');
  std::error_code ignored;
  if (equals != std::string::npos && !fs::exists(argument, ignored)) {
    const std::string name = argument.substr(0, equals), path = argument.substr(equals + 1);
    const std::vector<NamedTensor> tensors = read_file(path);
    if (tensors.size() != 1) {
      reject("'{}' holds {} arrays, so it cannot be the one input '{}'", path, tensors.size(),
             name);
    }
    return {{name, tensors.front().tensor}};
  }
  std::vector<NamedTensor> tensors = read_file(argument);
  const std::string stem = fs::path(argument).stem().string();
  for (auto& [name, tensor] : tensors) {
    if (name.empty() && find_input(session, stem) != nullptr) name = stem;
    // numpy.savez numbers the arrays that it is given without names.
    if (name.starts_with("arr_") && find_input(session, name) == nullptr) name.clear();
  }
  return tensors;
}

std::vector<int64_t> parse_sizes(std::string_view text, const std::string& argument) {
  std::vector<int64_t> shape;
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    const size_t end = std::min(text.find_first_of("x,", start), text.size());
    int64_t size = -1;
    const char* const last = text.data() + end;
    if (std::from_chars(text.data() + start, last, size).ptr != last || size < 0) {
      reject("--shape {}: the sizes must be whole numbers, as in 1x128", argument);
    }
    shape.push_back(size);
    start = end + 1;
  }
  return shape;
}

void add_shape(NamedShapes& shapes, const std::string& name, const std::vector<int64_t>& shape) {
  if (!shapes.emplace(name, shape).second) reject("input '{}' is given twice", name);
}

void add_shape_argument(NamedShapes& shapes, const Session& session, const std::string& argument) {
  const size_t equals = argument.rfind('=');
  if (equals == std::string::npos) {
    reject("--shape {}: name the input, as in --shape {}=1x128", argument,
           session.inputs().empty() ? "NAME" : session.inputs().front().name);
  }
  const std::string name = argument.substr(0, equals);
  if (find_input(session, name) == nullptr) {
    std::string known;
    for (const TensorInfo& input : session.inputs()) {
      known += fmt::format("{} '{}'", known.empty() ? "; its inputs are" : ",", input.name);
    }
    reject("the model has no input named '{}'{}", name, known);
  }
  add_shape(shapes, name, parse_sizes(std::string_view(argument).substr(equals + 1), argument));
}

using NamedSizes = std::map<std::string, int64_t, std::less<>>;

/// The size of an axis whose name is a sum, as exporters write them for a decoder's mask.
int64_t size_of_sum(std::string_view name, const NamedSizes& sizes) {
  if (name == "total_sequence_length") name = "past_sequence_length + sequence_length";
  int64_t total = 0;
  for (const auto part : std::views::split(name, std::string_view(" + "))) {
    const std::string_view term(part.begin(), part.end());
    int32_t number = 1;
    std::from_chars(term.data(), term.data() + term.size(), number);
    const auto named = sizes.find(term);
    total += named == sizes.end() ? number : named->second;
  }
  return total;
}

/// 1, unless the axis looks like one that models do not take at that size.
int64_t guess_size(const std::vector<Extent>& shape, size_t axis, const NamedSizes& sizes) {
  constexpr int64_t kColours = 3;
  constexpr int64_t kImageSide = 256;  // It halves evenly at every level of a feature pyramid.
  const std::string& name = shape[axis].name;
  if (name.find(" + ") != std::string::npos || name == "total_sequence_length")
    return size_of_sum(name, sizes);
  if (shape.size() != 4 || axis == 0) return 1;
  if (name == "num_channels") return kColours;
  const bool is_image = shape[1].size == kColours || shape[3].size == kColours;
  const bool is_cache = name.find("seq") != std::string::npos;  // Of a model with three heads.
  return (is_image && !is_cache) || name == "height" || name == "width" ? kImageSide : 1;
}

void add_remaining_shapes(Inputs& inputs, const Session& session) {
  NamedShapes& shapes = inputs.shapes;
  NamedSizes named_sizes;
  for (const TensorInfo& input : session.inputs()) {
    const auto given = shapes.find(input.name);
    if (given == shapes.end() || !input.shape) continue;
    for (size_t axis = 0; axis < std::min(input.shape->size(), given->second.size()); ++axis) {
      const std::string& name = (*input.shape)[axis].name;
      if (!name.empty()) named_sizes.emplace(name, given->second[axis]);
    }
  }
  for (const TensorInfo& input : session.inputs()) {
    if (shapes.contains(input.name) || input.optional) continue;
    if (!is_array(input.dtype)) {
      reject("input '{}' is a {}, which the command cannot give", input.name,
             onnx_type_name(input));
    }
    if (!input.shape) {
      reject("the model declares no shape for input '{0}'; give one, as in --shape {0}=1x128",
             input.name);
    }
    std::vector<int64_t>& shape = shapes[input.name];
    bool is_guessed = false;
    for (const Extent& extent : *input.shape) {
      const auto named = named_sizes.find(extent.name);
      if (extent.size || named != named_sizes.end()) {
        shape.push_back(extent.size ? *extent.size : named->second);
      } else {
        shape.push_back(guess_size(*input.shape, shape.size(), named_sizes));
        is_guessed = true;
        if (!extent.name.empty()) named_sizes.emplace(extent.name, shape.back());
      }
    }
    if (is_guessed) inputs.guessed.push_back(input.name);
  }
}

}  // namespace

Inputs describe_inputs(const Session& session, const ModelArguments& arguments) {
  Inputs inputs;
  const auto add_tensor = [&](const std::string& name, const Tensor& tensor) {
    add_shape(inputs.shapes, name, tensor.shape());
    inputs.from_files.emplace(name, tensor);
  };
  for (const std::string& shape : arguments.shapes)
    add_shape_argument(inputs.shapes, session, shape);

  std::vector<NamedTensor> unnamed;  // Each under the name of its file.
  for (const std::string& argument : arguments.files) {
    for (const auto& [name, tensor] : read_argument(session, argument)) {
      if (name.empty()) {
        unnamed.push_back({argument, tensor});
      } else {
        add_tensor(name, tensor);
      }
    }
  }
  const auto is_given = [&](const TensorInfo& input) { return inputs.shapes.contains(input.name); };
  for (const auto& [file, tensor] : unnamed) {
    const auto next = std::ranges::find_if_not(session.inputs(), is_given);
    if (next == session.inputs().end()) {
      reject("no input is left for '{}': the model takes {}", file, session.inputs().size());
    }
    add_tensor(next->name, tensor);
  }

  if (arguments.files.empty()) add_remaining_shapes(inputs, session);
  return inputs;
}

NamedTensors make_tensors(const Session& session, const Inputs& inputs) {
  NamedTensors tensors = inputs.from_files;
  for (const auto& [name, shape] : inputs.shapes) {
    if (tensors.contains(name)) continue;
    const auto seed = static_cast<uint32_t>(tensors.size());
    tensors.emplace(name, generate(find_input(session, name)->dtype, shape, seed));
  }
  return tensors;
}

std::string shape_advice(const Inputs& inputs) {
  if (inputs.guessed.empty()) return {};
  std::string options;
  for (const std::string& name : inputs.guessed)
    options += fmt::format(" --shape {}={}", name, fmt::join(inputs.shapes.at(name), "x"));
  return "\nThe sizes of the inputs were guessed. Give input files, or change these:" + options;
}

Error with_shape_advice(const Error& error, const Inputs& inputs) {
  if (inputs.guessed.empty() || error.kind() != ErrorKind::invalid_argument) return error;
  return {error.kind(), error.what() + shape_advice(inputs)};
}

}  // namespace headrace::cli
