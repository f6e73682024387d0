#pragma once

#include "encoding/json_writer.h"
#include "model/parameters.h"
#include "support/json_reader.h"

namespace headrace::server {

/// Passes over a `null`.
void add_parameter(Parameters& parameters, std::string name, const Json& value);

/// The member `parameters` of `owner`, if it has one.
Parameters read_parameters(const Json& owner);

/// Writes each as a member of the object that is open.
void write_parameters(JsonWriter& json, const Parameters& parameters);

}  // namespace headrace::server
