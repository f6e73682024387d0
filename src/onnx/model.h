// An ONNX model as its file states it, with functions inlined, names resolved and nodes in
// running order.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "headrace/tensor.h"

namespace headrace {
class ThreadPool;
}

namespace headrace::onnx {

/// A named value, or an optional one that is left out.
struct Name {
  static constexpr int kAbsent = -1;

  std::string text;
  int id = kAbsent;  ///< Unique across the model, subgraphs included.
};

struct Graph;

/// In a function's body: the value of one of the function's own attributes.
struct Parameter {
  std::string name;
};

/// `std::monostate` is an attribute of a kind that no supported operator takes.
using Attribute =
    std::variant<std::monostate, int64_t, float, std::string, Tensor, std::shared_ptr<Graph>,
                 std::vector<int64_t>, std::vector<float>, std::vector<std::string>, Parameter>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// The version imported of each domain.
using Opsets = std::map<std::string, int64_t, std::less<>>;

/// Of ai.onnx, as far as headrace knows it.
inline constexpr int64_t kNewestOpset = 29;

struct Node {
  std::string op_type;
  std::string domain;  ///< Empty for ai.onnx.
  std::string overload;
  std::string name;
  int64_t opset = 0;  ///< Of its domain; 0 if that is neither imported nor well known.
  std::vector<Name> inputs;
  std::vector<Name> outputs;
  std::vector<Name> captures;  ///< Outer values that its subgraphs read.
  Attributes attributes;
};

/// "MatMul '/encoder/fc1'".
std::string to_string(const Node& node);

struct Declaration {
  Name name;
  TensorInfo info;
  bool has_type = false;
  /// Why its type is not one that headrace knows. This matters only in the main graph.
  std::string problem;
};

struct Initializer {
  Name name;
  Tensor tensor;
  std::string problem =
      {};  ///< Why it could not be read, if its type is not one that headrace knows.
};

struct Graph {
  std::string name;
  std::string doc_string;
  std::vector<Node> nodes;
  std::vector<Declaration> inputs;
  std::vector<Declaration> outputs;
  std::vector<Initializer> initializers;
};

/// Visits `graph` and every subgraph within it.
template <class Visit>
void for_each_graph(const Graph& graph, const Visit& visit) {
  visit(graph);
  for (const Node& node : graph.nodes) {
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* body = std::get_if<std::shared_ptr<Graph>>(&attribute)) {
        for_each_graph(**body, visit);
      }
    }
  }
}

/// What a file says of its model, beside the graph's own name and doc string.
struct Metadata {
  std::string producer_name;
  std::string producer_version;
  std::string domain;
  std::string doc_string;
  int64_t model_version = 0;
  std::map<std::string, std::string> properties;
};

struct Model {
  Metadata metadata;
  Graph graph;
  Opsets opsets;
  int value_count = 0;
};

struct ExternalData {
  std::optional<std::filesystem::path> folder = std::nullopt;  ///< Unset: that of the model's file.
  /// A tensor for whose name this is true is left uninitialised, and its file is not opened.
  std::function<bool(const std::string&)> is_supplied = nullptr;
};

/// Every weight is copied, so the files or bytes may change afterwards. `pool` helps to read files.
Model load_model(const std::filesystem::path& path, const ExternalData& external = {},
                 ThreadPool* pool = nullptr);
Model parse_model(std::string_view bytes, const ExternalData& external = {},
                  ThreadPool* pool = nullptr);

Tensor load_tensor(const std::filesystem::path& path);

}  // namespace headrace::onnx
