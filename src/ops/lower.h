// From a model to graphs of primitives, one segment at a time.
//
// A segment ends where lowering needs elements that only running can give: a shape fed as an
// input, NonZero's count, an If's condition. They are read back and become further symbols, and the
// next segment starts at the node that asked. A model without such a node is a single segment.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/symbols.h"
#include "ir/value.h"
#include "onnx/model.h"

namespace headrace::ops {

/// A node still to be lowered; or, with `branch`, the end of an If whose branch has been.
struct Task {
  const onnx::Node* node = nullptr;
  const onnx::Graph* branch = nullptr;
};

/// Where a segment starts.
struct Frontier {
  std::vector<Task> tasks;  ///< The next one is last.
  /// What the tasks still read, by value id: constants, `Sizes`, and the segment's `Input`s.
  std::map<int, ir::Value> live;
  std::vector<Bounds> symbol_bounds;
  /// For the next task's reads that are answered, by ordinal: the first symbol of the answer.
  std::map<int, size_t> answers;
  std::shared_ptr<const Symbols> symbols;  ///< Of the Dims in `live`.
};

struct Segment {
  std::shared_ptr<Symbols> symbols;
  /// The model's outputs. Or, if there is a next segment, its inputs and then the value to read.
  std::vector<ir::Value> outputs;
  std::optional<Frontier> next;
};

/// The symbols that the elements of a host tensor become.
std::vector<int64_t> as_symbols(const Tensor& tensor);

/// A model that is known to use only supported operators.
class Lowering {
 public:
  /// Throws one error that lists everything unsupported.
  explicit Lowering(onnx::Model model);

  const onnx::Graph& graph() const { return model_.graph; }
  const onnx::Metadata& metadata() const { return model_.metadata; }
  bool has_default(const onnx::Declaration& input) const { return bool(weights_[input.name.id]); }

  /// The start of the model, given a rank for each of its inputs, or -1 to use the default.
  /// The inputs given are the segment's, in order, and each of their axes is a symbol.
  Frontier entry(std::span<const int> ranks) const;

  /// The segment from `start` on, with `sample` as the value of its symbols.
  Segment lower(const Frontier& start, SymbolValues sample) const;

 private:
  void infer_output_types();

  onnx::Model model_;
  std::vector<ir::Value> weights_;  ///< By value id.
};

}  // namespace headrace::ops
