#pragma once

#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

namespace headrace::cli {

/// Writes a JSON object. Nested values are written by callbacks, so brackets always balance.
class JsonWriter {
 public:
  JsonWriter() { writer_.StartObject(); }

  JsonWriter& key(std::string_view name);

  void null() { writer_.Null(); }
  void value(std::string_view text);
  /// JSON has no numbers for them, so "NaN", "Infinity" and "-Infinity" are written as strings.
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

  template <class Items, class WriteItem>
  void array(const Items& items, const WriteItem& write_item) {
    writer_.StartArray();
    for (const auto& item : items) write_item(item);
    writer_.EndArray();
  }

  /// An object with a field for each item. `write_field` writes its key and its value.
  template <class Items, class WriteField>
  void object(const Items& items, const WriteField& write_field) {
    writer_.StartObject();
    for (const auto& item : items) write_field(item);
    writer_.EndObject();
  }

  template <class Items>
  void array(const Items& items) {
    array(items, [this](const auto& item) { value(item); });
  }

  /// An array with an object for each item.
  template <class Items, class WriteFields>
  void objects(const Items& items, const WriteFields& write_fields) {
    array(items, [&](const auto& item) {
      writer_.StartObject();
      write_fields(item);
      writer_.EndObject();
    });
  }

  /// Closes the object and returns it as a line.
  std::string finish();

 private:
  rapidjson::StringBuffer buffer_;
  rapidjson::Writer<rapidjson::StringBuffer> writer_{buffer_};
};

}  // namespace headrace::cli
