// The names are the fields of ONNX Runtime's ort.fbs. The numbers are those of onnx.proto.
#include "onnx/ort_format.h"

#include <map>
#include <protozero/pbf_writer.hpp>

#include "base/limits.h"
#include "onnx/flat_table.h"

namespace headrace::onnx {
namespace {

using Writer = protozero::pbf_writer;

void add_text(Writer& message, uint32_t field, std::string_view text) {
  message.add_bytes(field, text.data(), text.size());
}

void add_integers(Writer& message, uint32_t field, const std::vector<int64_t>& values) {
  message.add_packed_int64(field, values.begin(), values.end());
}

void require_depth(int depth) {
  if (depth <= limits::kDeepestNesting) return;
  fail(ErrorKind::invalid_model, "subgraphs or types are nested more than {} deep",
       limits::kDeepestNesting);
}

// A nested writer drops a message that is empty. In a shape that has a meaning, so these are
// strings.
std::string shape_proto(const FlatTable& shape) {
  constexpr int kDimensions = 0, kValue = 0;
  enum Field : uint8_t { kKind, kSize, kName };
  enum Kind : uint8_t { kUnknown, kFixed, kNamed };
  std::string result;
  for (const FlatTable& dimension : shape.tables(kDimensions)) {
    std::string extent;
    if (const auto value = dimension.table(kValue)) {
      Writer message(extent);
      const auto kind = value->scalar<uint8_t>(kKind);
      if (kind == kFixed) message.add_int64(1, value->scalar<int64_t>(kSize));
      if (kind == kNamed) add_text(message, 2, value->bytes(kName));
    }
    Writer(result).add_message(1, extent);
  }
  return result;
}

std::string type_proto(const std::optional<FlatTable>& type, int depth) {
  enum Field : uint8_t { kDenotation, kKind, kContents };
  enum Kind : uint8_t { kNone, kTensor, kSequence, kMap };
  constexpr int kElementType = 0, kShape = 1, kKeyType = 0, kValueType = 1;
  require_depth(depth);
  const std::optional<FlatTable> contents = type ? type->table(kContents) : std::nullopt;
  if (!type || !contents) return "";
  std::string inner, result;
  Writer message(inner);
  switch (type->scalar<uint8_t>(kKind)) {
    case kTensor:
      message.add_int32(1, contents->scalar<int32_t>(kElementType));
      if (const auto shape = contents->table(kShape)) message.add_message(2, shape_proto(*shape));
      Writer(result).add_message(1, inner);
      break;
    case kSequence:
      message.add_message(1, type_proto(contents->table(kElementType), depth + 1));
      Writer(result).add_message(4, inner);
      break;
    case kMap:
      message.add_int32(1, contents->scalar<int32_t>(kKeyType));
      message.add_message(2, type_proto(contents->table(kValueType), depth + 1));
      Writer(result).add_message(5, inner);
      break;
    default: break;
  }
  return result;
}

void write_tensor(Writer message, const FlatTable& tensor) {
  enum Field : uint8_t { kName, kDocString, kShape, kType, kRawData, kStrings };
  constexpr int32_t kStringType = 8;
  const auto type = tensor.scalar<int32_t>(kType);
  add_integers(message, 1, tensor.scalars<int64_t>(kShape));
  message.add_int32(2, type);
  add_text(message, 8, tensor.bytes(kName));
  for (const std::string_view text : tensor.strings(kStrings)) add_text(message, 6, text);
  if (type != kStringType) add_text(message, 9, tensor.bytes(kRawData));
}

void write_sparse_tensor(Writer message, const FlatTable& tensor) {
  enum Field : uint8_t { kValues, kIndices, kShape };
  if (const auto values = tensor.table(kValues)) write_tensor({message, 1}, *values);
  if (const auto indices = tensor.table(kIndices)) write_tensor({message, 2}, *indices);
  add_integers(message, 3, tensor.scalars<int64_t>(kShape));
}

void write_graph(Writer& message, const FlatTable& graph, int depth);

void write_attribute(Writer message, const FlatTable& attribute, int depth) {
  enum Field : uint8_t {
    kName,
    kDocString,
    kKind,
    kFloat,
    kInteger,
    kString,
    kTensor,
    kGraph,
    kFloats,
    kIntegers,
    kStrings
  };
  add_text(message, 1, attribute.bytes(kName));
  const auto kind = attribute.scalar<int32_t>(kKind);
  message.add_int32(20, kind);
  // The kinds count from 1, in the order of the fields that follow this one.
  switch (int64_t{kKind} + kind) {
    case kFloat: message.add_float(2, attribute.scalar<float>(kFloat)); break;
    case kInteger: message.add_int64(3, attribute.scalar<int64_t>(kInteger)); break;
    case kString: add_text(message, 4, attribute.bytes(kString)); break;
    case kTensor:
      if (const auto tensor = attribute.table(kTensor)) write_tensor({message, 5}, *tensor);
      break;
    case kGraph:
      if (const auto graph = attribute.table(kGraph)) {
        Writer body(message, 6);
        add_text(body, 2, attribute.bytes(kName));
        write_graph(body, *graph, depth + 1);
      }
      break;
    case kFloats:
      for (const float value : attribute.scalars<float>(kFloats)) message.add_float(7, value);
      break;
    case kIntegers: add_integers(message, 8, attribute.scalars<int64_t>(kIntegers)); break;
    case kStrings:
      for (const std::string_view text : attribute.strings(kStrings)) add_text(message, 9, text);
      break;
    default: break;
  }
}

void write_node(Writer message, const FlatTable& node, int depth) {
  enum Field : uint8_t {
    kName = 0,
    kDomain = 2,
    kOpType = 5,
    kInputs = 8,
    kOutputs = 9,
    kAttributes = 10
  };
  for (const std::string_view name : node.strings(kInputs)) add_text(message, 1, name);
  for (const std::string_view name : node.strings(kOutputs)) add_text(message, 2, name);
  add_text(message, 3, node.bytes(kName));
  add_text(message, 4, node.bytes(kOpType));
  for (const FlatTable& attribute : node.tables(kAttributes))
    write_attribute({message, 5}, attribute, depth);
  add_text(message, 7, node.bytes(kDomain));
}

void write_graph(Writer& message, const FlatTable& graph, int depth) {
  enum Field : uint8_t {
    kInitializers = 0,
    kValues = 1,
    kNodes = 2,
    kInputs = 5,
    kOutputs = 6,
    kSparseInitializers = 7
  };
  constexpr int kValueName = 0, kValueType = 2;
  require_depth(depth);
  for (const FlatTable& node : graph.tables(kNodes)) write_node({message, 1}, node, depth);
  for (const FlatTable& tensor : graph.tables(kInitializers)) write_tensor({message, 5}, tensor);
  for (const FlatTable& tensor : graph.tables(kSparseInitializers))
    write_sparse_tensor({message, 15}, tensor);

  std::map<std::string_view, std::optional<FlatTable>> types;
  for (const FlatTable& value : graph.tables(kValues))
    types.emplace(value.bytes(kValueName), value.table(kValueType));
  const auto declare = [&](uint32_t field, std::string_view name) {
    Writer declaration(message, field);
    add_text(declaration, 1, name);
    declaration.add_message(2, type_proto(types[name], 0));
  };
  for (const std::string_view name : graph.strings(kInputs)) declare(11, name);
  for (const std::string_view name : graph.strings(kOutputs)) declare(12, name);
}

void write_model(Writer message, const FlatTable& model) {
  enum Field : uint8_t {
    kIrVersion,
    kOpsets,
    kProducer,
    kProducerVersion,
    kDomain,
    kVersion,
    kDocString,
    kGraph,
    kGraphDocString,
    kProperties
  };
  constexpr int kKey = 0, kValue = 1;
  message.add_int64(1, model.scalar<int64_t>(kIrVersion));
  add_text(message, 2, model.bytes(kProducer));
  add_text(message, 3, model.bytes(kProducerVersion));
  add_text(message, 4, model.bytes(kDomain));
  message.add_int64(5, model.scalar<int64_t>(kVersion));
  add_text(message, 6, model.bytes(kDocString));
  for (const FlatTable& opset : model.tables(kOpsets)) {
    Writer entry(message, 8);
    add_text(entry, 1, opset.bytes(kKey));
    entry.add_int64(2, opset.scalar<int64_t>(kValue));
  }
  for (const FlatTable& property : model.tables(kProperties)) {
    Writer entry(message, 14);
    add_text(entry, 1, property.bytes(kKey));
    add_text(entry, 2, property.bytes(kValue));
  }
  if (const auto graph = model.table(kGraph)) {
    Writer main(message, 7);
    add_text(main, 10, model.bytes(kGraphDocString));
    write_graph(main, *graph, 0);
  }
}

}  // namespace

std::string ort_format_to_onnx(std::string_view bytes) {
  constexpr int kModel = 1;
  FlatBuffer buffer(bytes);
  const std::optional<FlatTable> model = FlatTable::root(buffer).table(kModel);
  if (!model) fail(ErrorKind::not_onnx, "it holds no model");
  std::string result;
  result.reserve(bytes.size());
  write_model(Writer(result), *model);
  return result;
}

}  // namespace headrace::onnx
