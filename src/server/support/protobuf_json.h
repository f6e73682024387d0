#pragma once

#include "encoding/json_writer.h"

namespace google::protobuf {
class Message;
}

namespace headrace::server {

/// Writes a message as Triton does, and protobuf's own printer does not: with the fields' own
/// names, with those left at their defaults, and with 64-bit integers as numbers.
void write_message(JsonWriter& json, const google::protobuf::Message& message);

}  // namespace headrace::server
