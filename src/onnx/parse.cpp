// Bytes to a Model. The numbers are the field numbers of onnx.proto.
#include <new>
#include <utility>

#include "base/dtype.h"
#include "base/limits.h"
#include "onnx/census.h"
#include "onnx/functions.h"
#include "onnx/link.h"
#include "onnx/model.h"
#include "onnx/ort_format.h"
#include "onnx/tensor_proto.h"
#include "onnx/wire.h"

namespace headrace::onnx {
namespace {

Graph parse_graph(std::string_view bytes, const ModelSource& source);

std::string canonical_domain(std::string_view domain) {
  return std::string(domain == "ai.onnx" ? "" : domain);
}

Extent parse_extent(std::string_view bytes) {
  Extent extent;
  for (WireMessage message(bytes); message.next();) {
    switch (message.field()) {
      case 1: extent.size = message.integer(); break;
      case 2: extent.name = message.bytes(); break;
      default: message.skip();
    }
  }
  if (extent.size < 0) extent.size.reset();  // Some exporters write -1 for a free size.
  return extent;
}

std::vector<Extent> parse_shape(std::string_view bytes) {
  std::vector<Extent> shape;
  for (WireMessage message(bytes); message.next();) {
    if (message.field() == 1) {
      shape.push_back(parse_extent(message.bytes()));
    } else {
      message.skip();
    }
    if (std::cmp_greater(shape.size(), limits::kMostAxes))
      fail(ErrorKind::unsupported, "a declared shape has more than {} axes", limits::kMostAxes);
  }
  return shape;
}

DType declared_dtype(int64_t code, std::string& problem) {
  const auto dtype = dtype_from_onnx(code);
  if (!dtype && code != 0) problem = text("has the unknown element type {}", code);
  return dtype.value_or(DType::none);
}

void parse_tensor_type(std::string_view bytes, TensorInfo& info, std::string& problem) {
  for (WireMessage message(bytes); message.next();) {
    switch (message.field()) {
      case 1: info.dtype = declared_dtype(message.integer(), problem); break;
      case 2: info.shape = parse_shape(message.bytes()); break;
      default: message.skip();
    }
  }
}

/// A type, or a part of one, that is not stated is `DType::none`.
TensorInfo parse_type(std::string_view bytes, std::string& problem, int depth = 0) {
  if (depth > limits::kDeepestNesting) {
    fail(ErrorKind::invalid_model, "types are nested more than {} deep", limits::kDeepestNesting);
  }
  const auto inner_type = [&](std::string_view outer, uint32_t field) {
    return parse_type(bytes_field(outer, field), problem, depth + 1);
  };
  TensorInfo info{"", DType::none, std::nullopt};
  for (WireMessage message(bytes); message.next();) {
    switch (message.field()) {
      case 1: parse_tensor_type(message.bytes(), info, problem); break;
      case 4: info = {"", DType::sequence, std::nullopt, {inner_type(message.bytes(), 1)}}; break;
      case 5: {
        const std::string_view map = message.bytes();
        const TensorInfo keys{"", declared_dtype(integer_field(map, 1), problem), std::nullopt};
        info = {"", DType::map, std::nullopt, {keys, inner_type(map, 2)}};
        break;
      }
      case 9:
        info = inner_type(message.bytes(), 1);
        info.optional = true;
        break;
      case 7:
      case 8: problem = "is opaque or a sparse tensor"; [[fallthrough]];
      default: message.skip();
    }
  }
  return info;
}

Declaration parse_declaration(std::string_view bytes) {
  Declaration declaration;
  declaration.info = parse_type(bytes_field(bytes, 2), declaration.problem);
  declaration.info.name = declaration.name.text = bytes_field(bytes, 1);
  declaration.has_type = declaration.info.dtype != DType::none;
  return declaration;
}

/// The value of a list attribute, made empty if this is its first element.
template <class T>
std::vector<T>& list_in(Attribute& value) {
  if (!std::holds_alternative<std::vector<T>>(value)) value = std::vector<T>();
  return std::get<std::vector<T>>(value);
}

// A writer may leave out a value that is zero or empty, and give only its kind.
Attribute empty_attribute(int64_t kind) {
  switch (kind) {
    case 1: return 0.0F;
    case 2: return int64_t{0};
    case 3: return std::string();
    case 6: return std::vector<float>();
    case 7: return std::vector<int64_t>();
    case 8: return std::vector<std::string>();
    default: return {};
  }
}

Tensor readable(const Initializer& parsed) {
  if (parsed.problem.empty()) return parsed.tensor;
  fail(ErrorKind::unsupported, "tensor '{}' {}", parsed.name.text, parsed.problem);
}

void parse_attribute(std::string_view bytes, const ModelSource& source, Attributes& into) {
  std::string name, parameter;
  Attribute value;
  int64_t kind = 0;
  for (WireMessage message(bytes); message.next();) {
    switch (message.field()) {
      case 1: name = message.bytes(); break;
      case 2: value = message.real<float>(); break;
      case 3: value = message.integer(); break;
      case 4: value = std::string(message.bytes()); break;
      case 5: value = readable(parse_tensor(message.bytes(), source)); break;
      case 6: value = std::make_shared<Graph>(parse_graph(message.bytes(), source)); break;
      case 7: message.append_to(list_in<float>(value)); break;
      case 8: message.append_to(list_in<int64_t>(value)); break;
      case 9: list_in<std::string>(value).emplace_back(message.bytes()); break;
      case 20: kind = message.integer(); break;
      case 21: parameter = message.bytes(); break;
      case 22: value = readable(parse_sparse_tensor(message.bytes(), source)); break;
      default: message.skip();
    }
  }
  if (!parameter.empty()) value = Parameter{parameter};
  into[name] = value.index() == 0 ? empty_attribute(kind) : std::move(value);
}

Node parse_node(std::string_view bytes, const ModelSource& source) {
  Node node;
  for (WireMessage message(bytes); message.next();) {
    switch (message.field()) {
      case 1: node.inputs.push_back({std::string(message.bytes())}); break;
      case 2: node.outputs.push_back({std::string(message.bytes())}); break;
      case 3: node.name = message.bytes(); break;
      case 4: node.op_type = message.bytes(); break;
      case 5: parse_attribute(message.bytes(), source, node.attributes); break;
      case 7: node.domain = canonical_domain(message.bytes()); break;
      case 8: node.overload = message.bytes(); break;
      default: message.skip();
    }
  }
  return node;
}

Graph parse_graph(std::string_view bytes, const ModelSource& source) {
  Graph graph;
  for (WireMessage message(bytes); message.next();) {
    switch (message.field()) {
      case 1: graph.nodes.push_back(parse_node(message.bytes(), source)); break;
      case 2: graph.name = message.bytes(); break;
      case 10: graph.doc_string = message.bytes(); break;
      case 5: graph.initializers.push_back(start_tensor(message.bytes(), source)); break;
      case 11: graph.inputs.push_back(parse_declaration(message.bytes())); break;
      case 12: graph.outputs.push_back(parse_declaration(message.bytes())); break;
      case 15: graph.initializers.push_back(parse_sparse_tensor(message.bytes(), source)); break;
      default: message.skip();
    }
  }
  source.reads.finish();
  return graph;
}

void parse_opset(std::string_view bytes, Opsets& opsets) {
  std::string domain;
  int64_t version = 0;
  for (WireMessage message(bytes); message.next();) {
    switch (message.field()) {
      case 1: domain = canonical_domain(message.bytes()); break;
      case 2: version = message.integer(); break;
      default: message.skip();
    }
  }
  opsets[domain] = version;
}

void parse_property(std::string_view bytes, Metadata& metadata) {
  metadata.properties[std::string(bytes_field(bytes, 1))] = bytes_field(bytes, 2);
}

void parse_function(std::string_view bytes, const ModelSource& source, Functions& functions) {
  Function function;
  std::string domain, name, overload;
  for (WireMessage message(bytes); message.next();) {
    switch (message.field()) {
      case 1: name = message.bytes(); break;
      case 4: function.inputs.emplace(message.bytes(), function.input_count++); break;
      case 5: function.outputs.emplace_back(message.bytes()); break;
      case 7: function.nodes.push_back(parse_node(message.bytes(), source)); break;
      case 9: parse_opset(message.bytes(), function.opsets); break;
      case 10: domain = canonical_domain(message.bytes()); break;
      case 11: parse_attribute(message.bytes(), source, function.defaults); break;
      case 13: overload = message.bytes(); break;
      default: message.skip();
    }
  }
  functions[{domain, name, overload}] = std::move(function);
}

std::string convert_ort_format(const ModelSource& source, const std::string& subject) {
  try {
    if (source.skeleton != nullptr) source.skeleton->read_to(source.bytes.size());
    return ort_format_to_onnx(source.bytes);
  } catch (const Error& error) {
    fail(error.kind(), "{} cannot be read in the .ort format: {}", subject, error.what());
  } catch (const std::bad_alloc&) {
    fail(ErrorKind::out_of_memory, "there is not enough memory to read {}", subject);
  }
}

Model parse_contents(const ModelSource& source, const std::string& subject) {
  const auto refuse = [&](std::string_view reason) {
    fail(ErrorKind::not_onnx, "{} is not an ONNX model: {}", subject, reason);
  };
  if (source.bytes.empty()) refuse("it is empty");
  if (is_lfs_pointer(source.bytes)) {
    refuse("it is a Git LFS pointer; run `git lfs pull` to fetch the model");
  }
  Model model;
  Functions functions;
  try {
    if (source.skeleton != nullptr) source.skeleton->complete(MessageType::model);
    take_census(source.bytes);
    std::optional<std::string_view> graph;
    for (WireMessage message(source.bytes); message.next();) {
      switch (message.field()) {
        case 2: model.metadata.producer_name = message.bytes(); break;
        case 3: model.metadata.producer_version = message.bytes(); break;
        case 4: model.metadata.domain = message.bytes(); break;
        case 5: model.metadata.model_version = message.integer(); break;
        case 6: model.metadata.doc_string = message.bytes(); break;
        case 7: graph = message.bytes(); break;
        case 8: parse_opset(message.bytes(), model.opsets); break;
        case 14: parse_property(message.bytes(), model.metadata); break;
        case 25: parse_function(message.bytes(), source, functions); break;
        default: message.skip();
      }
    }
    if (!graph) refuse("it holds no graph");
    model.graph = parse_graph(graph.value_or(""), source);
    inline_functions(model.graph, functions);
    link(model);
  } catch (const protozero::exception&) {
    refuse("it is cut short, damaged, or another kind of file");
  } catch (const std::bad_alloc&) {
    model = {};  // The message needs memory too.
    fail(ErrorKind::out_of_memory, "there is not enough memory to read {}", subject);
  }
  return model;
}

Model parse(const ModelSource& source, const std::string& subject) {
  return os::read_consistently(source, [&] {
    constexpr size_t kLongestSignature = 64;
    if (source.skeleton != nullptr) source.skeleton->read_to(kLongestSignature);
    if (!is_ort_format(source.bytes)) return parse_contents(source, subject);
    const std::string converted = convert_ort_format(source, subject);
    return parse_contents({converted}, subject);
  });
}

}  // namespace

std::string to_string(const Node& node) {
  if (!node.name.empty() || node.outputs.empty()) return text("{} '{}'", node.op_type, node.name);
  return text("{} giving '{}'", node.op_type, node.outputs.front().text);
}

Model load_model(const std::filesystem::path& path, const ExternalData& external,
                 ThreadPool* pool) {
  FileSkeleton skeleton(path);
  const DataFolder folder(external.folder.value_or(path.parent_path()), path);
  return parse({skeleton.bytes(), &skeleton, folder, external.is_supplied, {}, PendingReads(pool)},
               text("'{}'", path.string()));
}

Model parse_model(std::string_view bytes, const ExternalData& external, ThreadPool* pool) {
  ModelSource source{bytes, nullptr, std::nullopt, external.is_supplied, {}, PendingReads(pool)};
  if (external.folder) source.folder.emplace(*external.folder, "");
  return parse(source, "the data");
}

Tensor load_tensor(const std::filesystem::path& path) {
  FileSkeleton skeleton(path);
  const ModelSource source{skeleton.bytes(), &skeleton, DataFolder(path.parent_path(), path)};
  try {
    return os::read_consistently(source, [&] {
      skeleton.complete(MessageType::tensor);
      return readable(parse_tensor(source.bytes, source));
    });
  } catch (const protozero::exception&) {
    fail(ErrorKind::not_onnx, "'{}' is not an ONNX TensorProto", path.string());
  }
}

}  // namespace headrace::onnx
