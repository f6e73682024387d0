// Formatting. Only fmt's light header is included here; its machinery is compiled once.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace headrace {

/// "[2, 3]".
std::string to_string(const std::vector<int64_t>& values);

namespace detail {

template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (std::is_arithmetic_v<T> || std::is_convertible_v<const T&, std::string_view>) {
    return (value);
  } else {
    return to_string(value);
  }
}

std::string vformat(fmt::string_view pattern, fmt::format_args arguments);

}  // namespace detail

template <class... Args>
using Pattern = fmt::format_string<decltype(detail::printable(std::declval<const Args&>()))...>;

/// `fmt::format` that also prints anything with a `to_string`.
template <class... Args>
std::string text(Pattern<Args...> pattern, const Args&... arguments) {
  const auto format = [&](const auto&... values) {
    return detail::vformat(pattern, fmt::make_format_args(values...));
  };
  return format(detail::printable(arguments)...);
}

template <class Range, class Describe>
std::string join(const Range& items, std::string_view separator, Describe describe) {
  std::string joined;
  bool first = true;
  for (const auto& item : items) {
    if (!first) joined += separator;
    joined += describe(item);
    first = false;
  }
  return joined;
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return text("{}", item); });
}

}  // namespace headrace
