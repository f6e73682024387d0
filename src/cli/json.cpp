#include "json.h"

#include <cmath>

namespace headrace::cli {

JsonWriter& JsonWriter::key(std::string_view name) {
  value(name);
  return *this;
}

void JsonWriter::value(std::string_view text) {
  writer_.String(text.data(), static_cast<rapidjson::SizeType>(text.size()));
}

void JsonWriter::value(double number) {
  if (std::isnan(number)) {
    value("NaN");
  } else if (std::isinf(number)) {
    value(number > 0 ? "Infinity" : "-Infinity");
  } else {
    writer_.Double(number);
  }
}

std::string JsonWriter::finish() {
  writer_.EndObject();
  return std::string(buffer_.GetString(), buffer_.GetSize()) + '\n';
}

}  // namespace headrace::cli
