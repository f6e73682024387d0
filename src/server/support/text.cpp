#define FMT_HEADER_ONLY
#include "support/text.h"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <algorithm>
#include <climits>
#include <sstream>

#include "encoding/utf8.h"

namespace headrace::server {

std::string format_erased(fmt::string_view format, fmt::format_args args) {
  return fmt::vformat(format, args);
}

std::string quote(std::string_view name) {
  constexpr size_t kLongest = 256;
  std::string shown = as_utf8(name.substr(0, kLongest));
  // A NUL would end an exception's message.
  for (size_t at = 0; (at = shown.find('\0', at)) != std::string::npos;)
    shown.replace(at, 1, "\\0");
  return text("'{}{}'", shown, name.size() > kLongest ? "..." : "");
}

std::string describe(std::span<const int64_t> shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

std::string on_one_line(std::string_view message) {
  std::istringstream lines{std::string(message)};
  std::string joined;
  for (std::string line; std::getline(lines >> std::ws, line);) {
    if (!joined.empty()) joined += joined.ends_with(':') ? " " : "; ";
    joined += line;
  }
  return joined;
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return result;
}

std::optional<std::string> decode_base64(std::string_view text) {
  // Triton's C++ client breaks its base64 into lines.
  std::string digits(text);
  std::erase_if(digits, [](char letter) { return letter == '\n' || letter == '\r'; });
  const size_t padding = digits.size() - std::min(digits.find('='), digits.size());
  if (digits.size() > INT_MAX || digits.size() % 4 != 0 || padding > 2) return std::nullopt;
  std::string bytes(digits.size() / 4 * 3, '\0');
  const int count = EVP_DecodeBlock(reinterpret_cast<uint8_t*>(bytes.data()),
                                    reinterpret_cast<const uint8_t*>(digits.data()),
                                    static_cast<int>(digits.size()));
  if (count != std::ssize(bytes)) return std::nullopt;
  bytes.resize(bytes.size() - padding);
  return bytes;
}

}  // namespace headrace::server
