#include "support/json_reader.h"

#include <rapidjson/error/en.h>

#include <cstdlib>
#include <utility>

#include "support/failure.h"

namespace headrace::server {
namespace {

using rapidjson::SizeType;

/// Stands between the parser and the document, to bound the depth and to round numbers correctly.
class Builder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Builder> {
 public:
  explicit Builder(rapidjson::Document& document) : document_(document) {}

  bool too_deep() const { return depth_ > JsonBody::kDeepest; }

  bool Null() { return document_.Null(); }
  bool Bool(bool value) { return document_.Bool(value); }
  bool String(const char* text, SizeType size, bool copy) {
    return document_.String(text, size, copy);
  }
  bool StartObject() { return enter() && document_.StartObject(); }
  bool StartArray() { return enter() && document_.StartArray(); }
  bool EndObject(SizeType count) { return leave() && document_.EndObject(count); }
  bool EndArray(SizeType count) { return leave() && document_.EndArray(count); }

  bool RawNumber(const char* digits, SizeType size, bool /*copy*/) {
    const std::string_view number(digits, size);
    if (const auto value = parse_number<int64_t>(number)) return document_.Int64(*value);
    if (const auto value = parse_number<uint64_t>(number)) return document_.Uint64(*value);
    if (const auto value = parse_number<double>(number)) return document_.Double(*value);
    return document_.Double(std::strtod(std::string(number).c_str(), nullptr));  // Out of range.
  }

 private:
  bool enter() { return ++depth_ <= JsonBody::kDeepest; }
  bool leave() { return --depth_ >= 0; }

  rapidjson::Document& document_;
  int depth_ = 0;
};

[[noreturn]] void reject_type(std::string_view what, std::string_view expected) {
  reject("{} must be {}", quote(what), expected);
}

}  // namespace

JsonBody::JsonBody(std::string text) : text_(text.empty() ? "{}" : std::move(text)) {
  constexpr unsigned kFlags = rapidjson::kParseInsituFlag | rapidjson::kParseValidateEncodingFlag |
                              rapidjson::kParseNumbersAsStringsFlag |
                              rapidjson::kParseNanAndInfFlag | rapidjson::kParseCommentsFlag;
  // Editors on Windows start a file with a byte-order mark.
  if (text_.starts_with("\uFEFF")) text_.replace(0, 3, "   ");
  const size_t size = text_.size();
  // Checking a cut-off character's encoding reads this far ahead.
  text_.append(4, '\0');
  rapidjson::InsituStringStream stream(text_.data());
  Builder builder(document_);
  rapidjson::ParseResult result;
  auto parse = [&](rapidjson::Document&) {
    result = rapidjson::Reader().Parse<kFlags>(stream, builder);
    return !result.IsError();
  };
  document_.Populate(parse);

  if (builder.too_deep()) reject("the JSON is nested more than {} levels deep", kDeepest);
  if (result.IsError()) {
    reject("the JSON is malformed at byte {}: {}", result.Offset(),
           rapidjson::GetParseError_En(result.Code()));
  }
  if (stream.Tell() != size) reject("the JSON has stray bytes from {} on", stream.Tell());
  if (!document_.IsObject()) reject("the JSON must be an object");
}

const Json* find(const Json& object, const char* key) {
  const auto member = object.FindMember(key);
  return member == object.MemberEnd() || member->value.IsNull() ? nullptr : &member->value;
}

const Json& require(const Json& object, const char* key) {
  const Json* value = find(object, key);
  if (value == nullptr) reject("{} is missing", quote(key));
  return *value;
}

bool as_bool(const Json& value, std::string_view what) {
  if (!value.IsBool()) reject_type(what, "true or false");
  return value.GetBool();
}

uint64_t as_unsigned(const Json& value, std::string_view what) {
  if (!value.IsUint64()) reject_type(what, "an integer that is not negative");
  return value.GetUint64();
}

std::string_view as_string(const Json& value, std::string_view what) {
  if (!value.IsString()) reject_type(what, "a string");
  return {value.GetString(), value.GetStringLength()};
}

Json::ConstArray as_array(const Json& value, std::string_view what) {
  if (!value.IsArray()) reject_type(what, "an array");
  return value.GetArray();
}

const Json& as_object(const Json& value, std::string_view what) {
  if (!value.IsObject()) reject_type(what, "an object");
  return value;  // NOLINT(bugprone-return-const-ref-from-parameter): it lies in a document.
}

std::vector<int64_t> read_shape(const Json& sizes) {
  std::vector<int64_t> shape;
  for (const Json& size : as_array(sizes, "shape")) {
    if (!size.IsInt64()) reject("'shape' must hold integers of 64 bits");
    shape.push_back(size.GetInt64());
  }
  return shape;
}

}  // namespace headrace::server
