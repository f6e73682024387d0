#include "model/parameters.h"

#include "support/failure.h"

namespace headrace::server {

size_t Parameters::byte_count() const {
  size_t bytes = 0;
  for (const auto& [name, value] : items_) {
    const auto* string = std::get_if<std::string>(&value);
    bytes += sizeof value + name.size() + (string != nullptr ? string->size() : 0);
  }
  return bytes;
}

const Parameters::Value* Parameters::find(std::string_view name) const {
  for (const auto& [key, value] : items_) {
    if (key == name) return &value;
  }
  return nullptr;
}

std::optional<bool> Parameters::flag(std::string_view name) const {
  const Value* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (const auto* flag = std::get_if<bool>(value)) return *flag;
  reject("parameter {} must be true or false", quote(name));
}

std::optional<uint64_t> Parameters::count(std::string_view name) const {
  const Value* value = find(name);
  if (value == nullptr) return std::nullopt;
  if (const auto* count = std::get_if<uint64_t>(value)) return *count;
  if (const auto* count = std::get_if<int64_t>(value); count != nullptr && *count >= 0)
    return *count;
  reject("parameter {} must be an integer that is not negative", quote(name));
}

const std::string* Parameters::string(std::string_view name) const {
  const Value* value = find(name);
  if (value != nullptr && !std::holds_alternative<std::string>(*value)) {
    reject("parameter {} must be a string", quote(name));
  }
  return std::get_if<std::string>(value);
}

}  // namespace headrace::server
