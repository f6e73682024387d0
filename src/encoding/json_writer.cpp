#include "encoding/json_writer.h"

#include <array>
#include <charconv>
#include <cmath>

#include "encoding/utf8.h"

namespace headrace {

JsonWriter::JsonWriter(JsonFloats floats) : floats_(floats) {
  if (floats == JsonFloats::thousandths) writer_.SetMaxDecimalPlaces(3);
}

void JsonWriter::value(std::string_view text) {
  if (!is_utf8(text)) return value(as_utf8(text));
  writer_.String(text.empty() ? "" : text.data(), static_cast<rapidjson::SizeType>(text.size()));
}

void JsonWriter::write_raw_number(std::string_view text) {
  writer_.RawValue(text.data(), text.size(), rapidjson::kNumberType);
}

void JsonWriter::write_not_finite(std::string_view word) {
  if (floats_ == JsonFloats::shortest) return write_raw_number(word);
  value(word);
}

template <class T>
void JsonWriter::write_floating(T number) {
  if (std::isnan(number)) return write_not_finite("NaN");
  if (std::isinf(number)) return write_not_finite(number < 0 ? "-Infinity" : "Infinity");
  if (floats_ != JsonFloats::shortest) {
    writer_.Double(number);
    return;
  }
  std::array<char, 32> digits{};
  char* end = std::to_chars(digits.begin(), digits.end(), number).ptr;
  // Read as an integer, -0 would lose its sign.
  if (std::string_view(digits.begin(), end).find_first_of(".e") == std::string_view::npos) {
    *end++ = '.';
    *end++ = '0';
  }
  write_raw_number({digits.begin(), end});
}

void JsonWriter::value(float number) { write_floating(number); }
void JsonWriter::value(double number) { write_floating(number); }

}  // namespace headrace
