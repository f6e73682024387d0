#include "model/parameters_json.h"

#include "support/failure.h"

namespace headrace::server {

void add_parameter(Parameters& parameters, std::string name, const Json& value) {
  if (value.IsBool()) {
    parameters.add(std::move(name), value.GetBool());
  } else if (value.IsUint64()) {
    parameters.add(std::move(name), value.GetUint64());
  } else if (value.IsInt64()) {
    if (name == "sequence_id") reject("parameter 'sequence_id' must not be negative");
    parameters.add(std::move(name), value.GetInt64());
  } else if (value.IsNumber()) {
    parameters.add(std::move(name), value.GetDouble());
  } else if (value.IsString()) {
    parameters.add(std::move(name), std::string(as_string(value, "a parameter")));
  } else if (!value.IsNull()) {
    reject("parameter {} must be a string, a number or a boolean", quote(name));
  }
}

Parameters read_parameters(const Json& owner) {
  Parameters parameters;
  if (const Json* object = find(owner, "parameters")) {
    for (const auto& [name, value] : as_object(*object, "parameters").GetObject())
      add_parameter(parameters, std::string(as_string(name, "a key")), value);
  }
  return parameters;
}

void write_parameters(JsonWriter& json, const Parameters& parameters) {
  for (const auto& [name, value] : parameters) {
    json.key(name);
    std::visit([&](const auto& held) { json.value(held); }, value);
  }
}

}  // namespace headrace::server
