#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <ranges>

#include "commands.h"
#include "elements.h"
#include "npz.h"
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
  const fs::path draft = fmt::format("{}.{}.part", path.string(), getpid());
  const bool written = path.extension() == ".npz" ? write_npz(draft, outputs)
                                                  : write_npy(draft, outputs.front().tensor);
  if (written && std::rename(draft.c_str(), path.c_str()) == 0) return;
  const std::string cause = std::strerror(errno);
  unlink(draft.c_str());
  reject("cannot write '{}': {}", path.string(), cause);
}

std::string first_elements(const Tensor& tensor) {
  constexpr int64_t kMostShown = 10;
  const auto format = []<class T>(T value) {
    return std::is_floating_point_v<T> ? fmt::format("{:.6g}", static_cast<double>(value))
                                       : fmt::format("{}", value);
  };
  std::string text;
  for (int64_t i = 0; i < std::min(tensor.element_count(), kMostShown); ++i) {
    text += std::visit(format, element_at(tensor, i)) + ' ';
  }
  return tensor.element_count() > kMostShown ? text + "..." : text;
}

void write_elements(JsonWriter& json, const Tensor& tensor) {
  json.array(std::views::iota(int64_t{0}, tensor.element_count()), [&](int64_t index) {
    std::visit([&](auto value) { json.value(value); }, element_at(tensor, index));
  });
}

}  // namespace

std::string run(const Request& request, const fs::path& save_to, Format format) {
  const Session session = Session::from_file(request.model, request.options);
  if (!save_to.empty()) require_savable(save_to, session.outputs().size());
  const Inputs inputs = describe_inputs(session, request);
  const NamedTensors tensors = make_tensors(session, inputs);

  std::vector<NamedTensor> outputs;
  for (const Tensor& tensor : session.run(tensors)) {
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
  JsonWriter json;
  json.key("device").value(to_string(session.device()));
  write_inputs(json, tensors, inputs);
  json.key("outputs").objects(outputs, [&](const NamedTensor& output) {
    json.key("name").value(output.name);
    write_type_and_shape(json, output.tensor.dtype(), output.tensor.shape());
    if (save_to.empty()) write_elements(json.key("data"), output.tensor);
  });
  return json.finish();
}

}  // namespace headrace::cli
