#include "support/protobuf_json.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <map>

namespace headrace::server {
namespace {

using google::protobuf::Message;
using Field = google::protobuf::FieldDescriptor;

/// `index` counts only for a repeated field.
void write_value(JsonWriter& json, const Message& message, const Field* field, int index) {
  using Reflection = google::protobuf::Reflection;
  const Reflection& reflection = *message.GetReflection();
  const auto get = [&](auto single, auto repeated) {
    return field->is_repeated() ? (reflection.*repeated)(message, field, index)
                                : (reflection.*single)(message, field);
  };
  switch (field->cpp_type()) {
    case Field::CPPTYPE_BOOL:
      return json.value(get(&Reflection::GetBool, &Reflection::GetRepeatedBool));
    case Field::CPPTYPE_INT32:
      return json.value(get(&Reflection::GetInt32, &Reflection::GetRepeatedInt32));
    case Field::CPPTYPE_INT64:
      return json.value(get(&Reflection::GetInt64, &Reflection::GetRepeatedInt64));
    case Field::CPPTYPE_UINT32:
      return json.value(get(&Reflection::GetUInt32, &Reflection::GetRepeatedUInt32));
    case Field::CPPTYPE_UINT64:
      return json.value(get(&Reflection::GetUInt64, &Reflection::GetRepeatedUInt64));
    case Field::CPPTYPE_FLOAT:
      return json.value(get(&Reflection::GetFloat, &Reflection::GetRepeatedFloat));
    case Field::CPPTYPE_DOUBLE:
      return json.value(get(&Reflection::GetDouble, &Reflection::GetRepeatedDouble));
    case Field::CPPTYPE_STRING:
      return json.value(get(&Reflection::GetString, &Reflection::GetRepeatedString));
    case Field::CPPTYPE_ENUM:
      return json.value(get(&Reflection::GetEnum, &Reflection::GetRepeatedEnum)->name());
    case Field::CPPTYPE_MESSAGE:
      return write_message(json, field->is_repeated()
                                     ? reflection.GetRepeatedMessage(message, field, index)
                                     : reflection.GetMessage(message, field));
  }
}

void write_map(JsonWriter& json, const Message& message, const Field* field) {
  const Field* key = field->message_type()->map_key();
  std::map<std::string, const Message*> sorted;
  for (int i = 0; i < message.GetReflection()->FieldSize(message, field); ++i) {
    const Message& entry = message.GetReflection()->GetRepeatedMessage(message, field, i);
    sorted.emplace(key->cpp_type() == Field::CPPTYPE_STRING
                       ? entry.GetReflection()->GetString(entry, key)
                       : std::to_string(entry.GetReflection()->GetUInt64(entry, key)),
                   &entry);
  }
  json.object([&] {
    for (const auto& [name, entry] : sorted)
      write_value(json.key(name), *entry, field->message_type()->map_value(), 0);
  });
}

}  // namespace

void write_message(JsonWriter& json, const Message& message) {
  const auto& reflection = *message.GetReflection();
  json.object([&] {
    for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
      const Field* field = message.GetDescriptor()->field(i);
      if (field->has_presence() && !reflection.HasField(message, field)) continue;
      json.key(field->name());
      if (field->is_map()) {
        write_map(json, message, field);
      } else if (field->is_repeated()) {
        json.array([&] {
          for (int item = 0; item < reflection.FieldSize(message, field); ++item)
            write_value(json, message, field, item);
        });
      } else {
        write_value(json, message, field, 0);
      }
    }
  });
}

}  // namespace headrace::server
