#include <gtest/gtest.h>

#include <array>
#include <cmath>

#include "encoding/json_writer.h"
#include "encoding/utf8.h"

namespace headrace {
namespace {

TEST(Utf8, EachByteOfABadSequenceIsReplaced) {
  // A stray tail, an overlong form, a surrogate, a number past Unicode, and a character cut short.
  for (const std::string bad :
       {"\x80", "\xC0\xAF", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE2\x82"}) {
    std::string replaced = "é";
    for (size_t i = 0; i < bad.size(); ++i) replaced += "\uFFFD";
    EXPECT_FALSE(is_utf8("é" + bad));
    EXPECT_EQ(as_utf8("é" + bad), replaced);
    EXPECT_EQ(as_utf8("é" + bad + "z"), replaced + "z");
    EXPECT_EQ(count_characters("é" + bad), 1 + bad.size());
  }
}

TEST(Utf8, CharactersOfEachLengthReadBack) {
  for (const char32_t code_point : {0x0, 0x7F, 0x80, 0x7FF, 0x800, 0xFFFF, 0x10000, 0x10FFFF}) {
    std::string text;
    append_utf8(text, code_point);
    EXPECT_TRUE(is_utf8(text));
    EXPECT_EQ(first_character(text).bytes, text);
    EXPECT_EQ(first_character(text).code_point, code_point);
  }
}

TEST(Utf8, ControlsOfBothRangesAreEscaped) {
  const auto spell = [](uint8_t control) { return "<" + std::to_string(control) + ">"; };
  EXPECT_EQ(escape_controls("a\x1B\x7F\u009B\u00A0\x9B", spell), "a<27><127><155>\u00A0\uFFFD");
}

std::string spelled(JsonFloats floats) {
  JsonWriter json(floats);
  json.values(std::array<double, 5>{0.12345, 100000, -0.0, NAN, -INFINITY});
  return json.finish();
}

TEST(JsonWriter, SpellsFloatsAsAsked) {
  EXPECT_EQ(spelled(JsonFloats::shortest), "[0.12345,1e+05,-0.0,NaN,-Infinity]");
  EXPECT_EQ(spelled(JsonFloats::decimal), R"([0.12345,100000.0,-0.0,"NaN","-Infinity"])");
  EXPECT_EQ(spelled(JsonFloats::thousandths), R"([0.123,100000.0,-0.0,"NaN","-Infinity"])");
}

TEST(JsonWriter, TextIsEscapedAndMadeValid) {
  JsonWriter json;
  json.object([&] {
    json.key("a\"\xFF").value("line\n");
    json.key("").null();
  });
  EXPECT_EQ(json.finish(), "{\"a\\\"\uFFFD\":\"line\\n\",\"\":null}");
}

}  // namespace
}  // namespace headrace
