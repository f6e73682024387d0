#pragma once

#include <rapidjson/document.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace headrace::server {

using Json = rapidjson::Value;

/// A request's JSON object. An empty text stands for `{}`.
class JsonBody {
 public:
  static constexpr int kDeepest = 100;

  explicit JsonBody(std::string text);
  JsonBody(const JsonBody&) = delete;
  JsonBody& operator=(const JsonBody&) = delete;

  const Json& root() const { return document_; }

 private:
  std::string text_;  ///< The document's strings lie in it.
  rapidjson::Document document_;
};

/// Null if the member is missing or is `null`.
const Json* find(const Json& object, const char* key);
const Json& require(const Json& object, const char* key);

// Each refuses another type of value, calling it `what`.
bool as_bool(const Json& value, std::string_view what);
uint64_t as_unsigned(const Json& value, std::string_view what);
std::string_view as_string(const Json& value, std::string_view what);
Json::ConstArray as_array(const Json& value, std::string_view what);
const Json& as_object(const Json& value, std::string_view what);

std::vector<int64_t> read_shape(const Json& sizes);

}  // namespace headrace::server
