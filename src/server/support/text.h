#pragma once

#include <fmt/core.h>

#include <charconv>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace headrace::server {

/// Keeps fmt's implementation in one source file.
std::string format_erased(fmt::string_view format, fmt::format_args args);

template <class... Args>
std::string text(fmt::format_string<Args...> format, Args&&... args) {
  return format_erased(format, fmt::make_format_args(args...));
}

/// A name for a message: in quotes, and cut short if a client made it absurdly long.
std::string quote(std::string_view name);

/// Such as "[2, -1]".
std::string describe(std::span<const int64_t> shape);

/// The quoted `name` of each item, with commas between.
template <class Items>
std::string names_of(const Items& items) {
  std::string names;
  for (const auto& item : items) names += (names.empty() ? "" : ", ") + quote(item.name);
  return names;
}

/// A library's message of several lines, as the log and the index can show it.
std::string on_one_line(std::string_view message);

std::string lower_case(std::string_view text);

/// Unset unless the whole text is such a number.
template <class T>
std::optional<T> parse_number(std::string_view text) {
  T number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return number;
}

std::optional<std::string> decode_base64(std::string_view text);

}  // namespace headrace::server
