#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace headrace {

/// A 128-bit digest, wide enough to stand for what it digests.
struct Key {
  uint64_t low = 0;
  uint64_t high = 0;

  friend auto operator<=>(const Key&, const Key&) = default;
};

/// 32 hexadecimal digits.
std::string to_string(Key key);

Key digest(std::string_view bytes);

namespace detail {

template <class T>
void append(std::string& bytes, const T& part) {
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_same_v<T, Key>) {
    bytes.append(reinterpret_cast<const char*>(&part), sizeof part);
  } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
    append(bytes, digest(part));
  } else if constexpr (requires { part.key(); }) {
    append(bytes, part.key());
  } else {
    append(bytes, part.size());
    for (const auto& item : part) append(bytes, item);
  }
}

}  // namespace detail

/// The digest of numbers, strings, things with a `key()`, and ranges of those.
template <class... Parts>
Key key_of(const Parts&... parts) {
  std::string bytes;
  (detail::append(bytes, parts), ...);
  return digest(bytes);
}

}  // namespace headrace

template <>
struct std::hash<headrace::Key> {
  size_t operator()(const headrace::Key& key) const noexcept { return key.low; }
};
