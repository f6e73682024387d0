#include "report.h"

#include <fmt/format.h>

#include <algorithm>

#include "encoding/utf8.h"

namespace headrace::cli {

std::string for_terminal(std::string_view text) {
  return escape_controls(text, [](uint8_t control) {
    return control == '\n' ? std::string("\n") : fmt::format("\\u{:04x}", control);
  });
}

std::string format_table(const Table& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i + 1 < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) text += fmt::format("{:{}}", row[i], widths[i] + 2);
    text.erase(text.find_last_not_of(' ') + 1).push_back('\n');
  }
  return text;
}

std::string format_list(const std::vector<std::string>& items) {
  std::string text = "[";
  for (const std::string& item : items) text += &item == items.data() ? item : ", " + item;
  return text + "]";
}

std::string format_shape(std::span<const int64_t> shape) {
  std::vector<std::string> sizes;
  for (const int64_t size : shape) sizes.push_back(std::to_string(size));
  return format_list(sizes);
}

std::string format_bytes(size_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double amount = static_cast<double>(bytes) / 1024;
  std::string_view prefixes = "KMGT";
  for (; amount >= 1024 && prefixes.size() > 1; amount /= 1024) prefixes.remove_prefix(1);
  return fmt::format("{:.1f} {}iB", amount, prefixes.front());
}

Table input_rows(const NamedTensors& tensors, const Inputs& inputs) {
  Table rows;
  for (const auto& [name, tensor] : tensors) {
    rows.push_back({"input", name, to_string(tensor.dtype()), format_shape(tensor.shape()),
                    inputs.from_files.contains(name) ? "" : "generated"});
  }
  return rows;
}

std::string json_line(const std::function<void(JsonWriter&)>& write_fields) {
  JsonWriter json(JsonFloats::decimal);
  json.object([&] { write_fields(json); });
  return json.finish() + '\n';
}

void write_inputs(JsonWriter& json, const NamedTensors& tensors, const Inputs& inputs) {
  json.key("inputs").objects(tensors, [&](const auto& entry) {
    const auto& [name, tensor] = entry;
    json.key("name").value(name);
    write_type_and_shape(json, tensor.dtype(), tensor.shape());
    json.key("generated").value(!inputs.from_files.contains(name));
  });
}

void write_type_and_shape(JsonWriter& json, DType dtype, std::span<const int64_t> shape) {
  json.key("dtype").value(to_string(dtype));
  json.key("shape").values(shape);
}

}  // namespace headrace::cli
