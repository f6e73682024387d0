#include "lower/support.h"

#include <utility>

namespace headrace::lower {
namespace {

/// What is unsupported about `node`, if anything.
std::optional<std::string> lack_in(const onnx::Node& node, const OperatorTable& operators) {
  if (is_if(node)) return std::nullopt;
  const Operator* op = operators.find(node);
  if (op == nullptr) {
    return text("operator {}{}{} ({})", node.domain, node.domain.empty() ? "" : ".", node.op_type,
                node.opset > 0 ? text("opset {}", node.opset) : "no opset imported");
  }
  const bool admits_strays = op->has_attribute("*") && node.opset <= onnx::kNewestOpset;
  for (const auto& [name, value] : node.attributes) {
    // ONNX reserves two underscores for annotations. The other was an early hint about memory.
    if (name.starts_with("__") || name == "consumed_inputs" || op->has_attribute(name)) continue;
    if (!admits_strays) return text("attribute '{}' of {}", name, op->name);
  }
  for (size_t i = op->most_inputs; i < node.inputs.size(); ++i) {
    if (node.inputs[i].id != onnx::Name::kAbsent) return text("input {} of {}", i, op->name);
  }
  return std::nullopt;
}

/// ONNX Runtime saves these when it has laid a model out for the processor that it ran on.
void refuse_private_layout(const onnx::Node& node) {
  if (node.domain != "com.microsoft.nchwc" && node.domain != "com.ms.internal.nhwc") return;
  fail(ErrorKind::unsupported,
       "ONNX Runtime saved this model in a layout of its own for one machine ({} is of {}); load "
       "the original model, or save it again at ORT_ENABLE_EXTENDED or lower",
       node, node.domain);
}

}  // namespace

void require_support(const onnx::Graph& main, const OperatorTable& operators,
                     const std::function<bool(const onnx::Node&)>& is_extra) {
  std::map<std::string, std::vector<const onnx::Node*>> lacking;
  std::vector<std::string> lines;
  onnx::for_each_graph(main, [&](const onnx::Graph& graph) {
    for (const onnx::Node& node : graph.nodes) {
      if (is_extra(node)) continue;
      refuse_private_layout(node);
      if (const auto lack = lack_in(node, operators)) lacking[*lack].push_back(&node);
    }
    for (const auto& [name, tensor, problem] : graph.initializers) {
      if (!problem.empty()) lines.push_back(text("tensor '{}', which {}", name.text, problem));
    }
  });
  for (const auto& [lack, nodes] : lacking) {
    lines.push_back(text("{} in {} node{}, such as {}", lack, nodes.size(),
                         nodes.size() == 1 ? "" : "s", *nodes.front()));
  }
  for (const auto& [role, declarations] :
       {std::pair{"input", &main.inputs}, {"output", &main.outputs}}) {
    for (const onnx::Declaration& value : *declarations) {
      if (value.problem.empty() && (value.has_type || declarations == &main.outputs)) continue;
      lines.push_back(text("{} '{}', which {}", role, value.name.text,
                           value.problem.empty() ? "has no declared type" : value.problem));
    }
  }
  if (lines.empty()) return;
  fail(ErrorKind::unsupported, "the model uses what headrace does not support:\n  {}",
       join(lines, "\n  "));
}

}  // namespace headrace::lower
