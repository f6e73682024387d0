#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace headrace {

/// A character, or a single byte that starts none.
struct Utf8Character {
  std::string_view bytes;
  std::optional<char32_t> code_point;
};

/// `bytes` is not empty.
Utf8Character first_character(std::string_view bytes);

/// Each byte that is not UTF-8 counts as one.
size_t count_characters(std::string_view bytes);

bool is_utf8(std::string_view bytes);

/// With U+FFFD for each byte that is not UTF-8, as those of a model's names may be.
std::string as_utf8(std::string_view bytes);

/// Likewise, and with what `spell` gives in place of each control character: C0, DEL and C1.
std::string escape_controls(std::string_view bytes, std::string (*spell)(uint8_t control));

/// A number past Unicode's range becomes U+FFFD.
void append_utf8(std::string& text, char32_t code_point);

}  // namespace headrace
