#pragma once

#include <rapidjson/writer.h>

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace headrace::server {

/// Writes JSON. Nested values are written by callbacks, so brackets always balance.
class JsonWriter {
 public:
  JsonWriter& key(std::string_view name) {
    value(name);
    return *this;
  }

  /// Bytes that are not UTF-8 become U+FFFD.
  void value(std::string_view text);
  /// The shortest text that reads back the same; NaN and Infinity are bare words, as in Triton.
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

  template <class Items>
  void values(const Items& items) {
    array([&] {
      for (const auto& item : items) value(item);
    });
  }

  std::string finish() { return std::move(sink_.text); }

 private:
  struct Sink {
    using Ch = char;
    void Put(char letter) { text += letter; }
    void Flush() {}

    std::string text;
  };

  template <class T>
  void write_floating(T number);

  Sink sink_;
  rapidjson::Writer<Sink> writer_{sink_};
};

}  // namespace headrace::server
