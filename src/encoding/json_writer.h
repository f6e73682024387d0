#pragma once

#include <rapidjson/writer.h>

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "encoding/string_sink.h"

namespace headrace {

/// How floating-point numbers are spelled. JSON itself has no NaN or Infinity.
enum class JsonFloats : uint8_t {
  /// The shortest text that reads back the same; NaN and Infinity are bare words, as in Triton.
  shortest,
  /// As doubles, with an exponent only at the extremes; "NaN" and "Infinity" are strings.
  decimal,
  /// Likewise, but cut off after three decimals.
  thousandths,
};

/// Writes JSON. Nested values are written by callbacks, so brackets always balance.
class JsonWriter {
 public:
  explicit JsonWriter(JsonFloats floats = JsonFloats::shortest);

  JsonWriter& key(std::string_view name) {
    value(name);
    return *this;
  }

  void null() { writer_.Null(); }
  /// Bytes that are not UTF-8 become U+FFFD.
  void value(std::string_view text);
  void value(float number);
  void value(double number);

  template <std::integral T>
  void value(T number) {
    if constexpr (std::same_as<T, bool>) {
      writer_.Bool(number);
    } else if constexpr (std::signed_integral<T>) {
      writer_.Int64(number);
    } else {
      writer_.Uint64(number);
    }
  }

  template <class WriteFields>
  void object(const WriteFields& write_fields) {
    writer_.StartObject();
    write_fields();
    writer_.EndObject();
  }

  template <class WriteItems>
  void array(const WriteItems& write_items) {
    writer_.StartArray();
    write_items();
    writer_.EndArray();
  }

  /// An array of numbers or strings.
  template <class Items>
  void values(const Items& items) {
    array([&] {
      for (const auto& item : items) value(item);
    });
  }

  /// An array with an object for each item.
  template <class Items, class WriteFields>
  void objects(const Items& items, const WriteFields& write_fields) {
    array([&] {
      for (const auto& item : items) object([&] { write_fields(item); });
    });
  }

  std::string finish() { return std::move(sink_.text); }

 private:
  template <class T>
  void write_floating(T number);
  void write_not_finite(std::string_view word);
  void write_raw_number(std::string_view text);

  JsonFloats floats_;
  StringSink sink_;
  rapidjson::Writer<StringSink> writer_{sink_};
};

}  // namespace headrace
