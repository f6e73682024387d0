#include <algorithm>
#include <ranges>

#include "base/os/error.h"
#include "base/os/process.h"
#include "commands.h"
#include "elements.h"
#include "npz.h"
#include "progress.h"
#include "reject.h"
#include "report.h"

namespace headrace::cli {
namespace {

namespace fs = std::filesystem;

void require_savable(const fs::path& path, size_t output_count) {
  if (path.extension() == ".npz") return;
  if (path.extension() != ".npy") reject("--output {}: name a .npz or .npy file", path.string());
  if (output_count == 1) return;
  reject("the model has {} outputs, but a .npy file holds one; name a .npz file", output_count);
}

/// Writes beside the file and then renames, so that a failure leaves an earlier file as it was.
void save(const fs::path& path, const std::vector<NamedTensor>& outputs) {
  for (const auto& [name, tensor] : outputs) {
    if (path.extension() == ".npz" && !fits_npz(name)) {
      reject("a .npz file cannot hold the name of output '{}'; print it with --json",
             for_terminal(name.substr(0, 200)));
    }
    if (fits_npy(tensor.dtype())) continue;
    reject("output '{}' is of type {}, which cannot be saved; print it with --json", name,
           to_string(tensor.dtype()));
  }
  const fs::path draft = fmt::format("{}.{}.part", path.string(), os::process_id());
  const bool written = path.extension() == ".npz" ? write_npz(draft, outputs)
                                                  : write_npy(draft, outputs.front().tensor);
  std::error_code error, ignored;
  if (written) fs::rename(draft, path, error);
  if (written && !error) return;
  const std::string cause = written ? error.message() : os::last_error();
  fs::remove(draft, ignored);
  reject("cannot write '{}': {}", path.string(), cause);
}

auto positions_of(const Tensor& tensor) {
  return std::views::iota(int64_t{0}, tensor.element_count());
}

std::string spelled(const Element& element) {
  if (const auto* real = std::get_if<double>(&element)) return fmt::format("{:.6g}", *real);
  if (const auto* word = std::get_if<std::string>(&element)) return fmt::format("{:?}", *word);
  return std::visit([](const auto& value) { return fmt::format("{}", value); }, element);
}

/// The first few of `count` things.
template <class Spell>
std::string first_few(int64_t count, std::string_view separator, const Spell& spell) {
  constexpr int64_t kMostShown = 10;
  std::vector<std::string> parts;
  for (int64_t i = 0; i < std::min(count, kMostShown); ++i) parts.push_back(spell(i));
  if (count > kMostShown) parts.emplace_back("...");
  return fmt::format("{}", fmt::join(parts, separator));
}

std::string first_elements(const Tensor& value) {
  if (value.dtype() == DType::none) return "";
  if (value.dtype() == DType::sequence) {
    return '[' +
           first_few(std::ssize(value.items()), ", ",
                     [&](int64_t i) { return first_elements(value.items()[i]); }) +
           ']';
  }
  if (value.dtype() == DType::map) {
    const auto entry = [&](int64_t i) {
      return spelled(element_at(value.keys(), i)) + ": " + spelled(element_at(value.values(), i));
    };
    return '{' + first_few(value.keys().element_count(), ", ", entry) + '}';
  }
  return first_few(value.element_count(), " ",
                   [&](int64_t i) { return spelled(element_at(value, i)); });
}

void write_elements(JsonWriter& json, const Tensor& value) {
  const auto write = [&](const Tensor& array, int64_t index) {
    std::visit([&](const auto& element) { json.value(element); }, element_at(array, index));
  };
  if (value.dtype() == DType::none) {
    json.null();
  } else if (value.dtype() == DType::sequence) {
    json.array([&] {
      for (const Tensor& item : value.items()) write_elements(json, item);
    });
  } else if (value.dtype() == DType::map) {
    json.object([&] {
      for (const int64_t index : positions_of(value.keys())) {
        json.key(std::visit([](const auto& key) { return fmt::format("{}", key); },
                            element_at(value.keys(), index)));
        write(value.values(), index);
      }
    });
  } else {
    json.array([&] {
      for (const int64_t index : positions_of(value)) write(value, index);
    });
  }
}

}  // namespace

std::string run(const ModelArguments& arguments, const fs::path& save_to, Format format) {
  Progress progress("loading");
  const Session session = Session::from_file(arguments.model, arguments.options);
  if (!save_to.empty()) require_savable(save_to, session.outputs().size());
  const Inputs inputs = describe_inputs(session, arguments);
  const NamedTensors tensors = make_tensors(session, inputs);

  progress.begin("compiling and running");
  std::vector<NamedTensor> outputs;
  for (const Tensor& tensor : advising_on_shapes(inputs, [&] { return session.run(tensors); })) {
    outputs.push_back({session.outputs()[outputs.size()].name, tensor});
  }
  if (!save_to.empty()) save(save_to, outputs);

  if (format == Format::text) {
    Table rows = input_rows(tensors, inputs);
    for (const auto& [name, tensor] : outputs) {
      rows.push_back({"output", name, to_string(tensor.dtype()), format_shape(tensor.shape()),
                      first_elements(tensor)});
    }
    return format_table(rows);
  }
  return json_line([&](JsonWriter& json) {
    json.key("device").value(to_string(session.device()));
    write_inputs(json, tensors, inputs);
    json.key("outputs").objects(outputs, [&](const NamedTensor& output) {
      json.key("name").value(output.name);
      write_type_and_shape(json, output.tensor.dtype(), output.tensor.shape());
      if (save_to.empty()) write_elements(json.key("data"), output.tensor);
    });
  });
}

}  // namespace headrace::cli
