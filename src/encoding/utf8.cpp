#include "encoding/utf8.h"

#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

#include <algorithm>
#include "encoding/string_sink.h"

namespace headrace {
namespace {

using Utf8 = rapidjson::UTF8<>;

constexpr char32_t kReplacementCharacter = U'\uFFFD';

constexpr auto is_ascii = [](unsigned char byte) { return byte < 0x80; };

bool is_control(char32_t code_point) {
  return code_point < 0x20 || (code_point >= 0x7F && code_point < 0xA0);
}

/// Takes a character from `input`, and says whether it is well formed.
bool take_character(rapidjson::MemoryStream& input) {
  struct {
    void Put(char /*byte*/) {}
  } nowhere;
  return Utf8::Validate(input, nowhere);
}

}  // namespace

Utf8Character first_character(std::string_view bytes) {
  // Checked first, since RapidJSON's decoder shifts out of range on some bad bytes.
  rapidjson::MemoryStream checked(bytes.data(), bytes.size());
  if (!take_character(checked)) return {bytes.substr(0, 1), std::nullopt};
  rapidjson::MemoryStream input(bytes.data(), bytes.size());
  unsigned code_point = 0;
  Utf8::Decode(input, &code_point);
  return {bytes.substr(0, input.Tell()), code_point};
}

size_t count_characters(std::string_view bytes) {
  size_t count = 0;
  for (; !bytes.empty(); ++count) bytes.remove_prefix(first_character(bytes).bytes.size());
  return count;
}

bool is_utf8(std::string_view bytes) {
  if (std::ranges::all_of(bytes, is_ascii)) return true;
  rapidjson::MemoryStream input(bytes.data(), bytes.size());
  while (input.Tell() < bytes.size()) {
    if (!take_character(input)) return false;
  }
  return true;
}

std::string as_utf8(std::string_view bytes) {
  if (is_utf8(bytes)) return std::string(bytes);
  std::string valid;
  while (!bytes.empty()) {
    const Utf8Character character = first_character(bytes);
    append_utf8(valid, character.code_point.value_or(kReplacementCharacter));
    bytes.remove_prefix(character.bytes.size());
  }
  return valid;
}

std::string escape_controls(std::string_view bytes, std::string (*spell)(uint8_t control)) {
  std::string shown;
  while (!bytes.empty()) {
    const Utf8Character character = first_character(bytes);
    const char32_t code_point = character.code_point.value_or(kReplacementCharacter);
    if (is_control(code_point)) {
      shown += spell(static_cast<uint8_t>(code_point));
    } else {
      append_utf8(shown, code_point);
    }
    bytes.remove_prefix(character.bytes.size());
  }
  return shown;
}

void append_utf8(std::string& text, char32_t code_point) {
  constexpr char32_t kLastCodePoint = 0x10FFFF;
  StringSink sink;
  Utf8::Encode(sink, code_point <= kLastCodePoint ? code_point : kReplacementCharacter);
  text += sink.text;
}

}  // namespace headrace
