#define FMT_HEADER_ONLY
#include "support/text.h"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <algorithm>
#include <climits>

namespace headrace::server {
namespace {

/// The length of the well-formed character that `bytes` starts with, or 0.
size_t character_length(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes.front());
  if (lead < 0x80) return 1;
  const size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC2 || lead > 0xF4 || bytes.size() < length) return 0;
  uint32_t code = lead & (0x7FU >> length);
  for (const char byte : bytes.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3F);
  }
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  const bool surrogate = code >= 0xD800 && code < 0xE000;
  return overlong || surrogate || code > 0x10FFFF ? 0 : length;
}

}  // namespace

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

bool is_utf8(std::string_view bytes) {
  while (!bytes.empty()) {
    const size_t length = character_length(bytes);
    if (length == 0) return false;
    bytes.remove_prefix(length);
  }
  return true;
}

std::string as_utf8(std::string_view bytes) {
  std::string result;
  while (!bytes.empty()) {
    const size_t length = character_length(bytes);
    result += length > 0 ? bytes.substr(0, length) : "\uFFFD";
    bytes.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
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
