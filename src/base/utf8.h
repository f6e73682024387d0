#pragma once

#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

#include <string>
#include <string_view>

namespace headrace {

/// With U+FFFD for each byte that is not UTF-8, as those of a model's names may be.
inline std::string as_utf8(std::string_view bytes) {
  std::string valid;
  while (!bytes.empty()) {
    rapidjson::MemoryStream rest(bytes.data(), bytes.size());
    unsigned code_point = 0;
    const bool is_valid = rapidjson::UTF8<>::Decode(rest, &code_point);
    const size_t length = is_valid ? rest.Tell() : 1;
    valid += is_valid ? bytes.substr(0, length) : "\uFFFD";
    bytes.remove_prefix(length);
  }
  return valid;
}

}  // namespace headrace
