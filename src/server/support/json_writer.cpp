#include "support/json_writer.h"

#include <array>
#include <charconv>
#include <cmath>

#include "support/text.h"

namespace headrace::server {

void JsonWriter::value(std::string_view text) {
  if (!is_utf8(text)) return value(as_utf8(text));
  writer_.String(text.empty() ? "" : text.data(), static_cast<rapidjson::SizeType>(text.size()));
}

template <class T>
void JsonWriter::write_floating(T number) {
  std::array<char, 32> digits{};
  std::string_view written;
  if (std::isnan(number)) {
    written = "NaN";
  } else if (std::isinf(number)) {
    written = number < 0 ? "-Infinity" : "Infinity";
  } else {
    char* end = std::to_chars(digits.begin(), digits.end(), number).ptr;
    // Read as an integer, -0 would lose its sign.
    if (std::string_view(digits.begin(), end).find_first_of(".e") == std::string_view::npos) {
      *end++ = '.';
      *end++ = '0';
    }
    written = {digits.begin(), end};
  }
  writer_.RawValue(written.data(), written.size(), rapidjson::kNumberType);
}

void JsonWriter::value(float number) { write_floating(number); }
void JsonWriter::value(double number) { write_floating(number); }

}  // namespace headrace::server
