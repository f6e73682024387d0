// A model is lowered, compiled and run one segment at a time.
//
// A segment ends where lowering needs what only running can give. That is either the elements of a
// value (a shape fed as an input, NonZero's count, an If's condition), which are read back and
// become further symbols; or the results of an opaque step, whose sizes do. The next segment starts
// at the node that asked. A model without such a node is a single segment.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/symbolic/symbols.h"
#include "ir/value.h"
#include "lower/opaque.h"
#include "onnx/model.h"

namespace headrace::lower {

/// A node still to be lowered; or, with `branch`, the end of an If whose branch has been.
struct PendingNode {
  const onnx::Node* node = nullptr;
  const onnx::Graph* branch = nullptr;
};

/// A tensor that joins a segment's inputs once its type and rank are known: an input of a graph, or
/// a result of an opaque step. Each of its axes is a new symbol.
struct Arrival {
  DType dtype;
  int rank;
  /// A loop's counter that is lowered as a size. Its value is the new symbol.
  bool is_size = false;

  friend bool operator==(const Arrival&, const Arrival&) = default;
};

/// Where a segment starts.
struct Frontier {
  const onnx::Graph* graph = nullptr;  ///< Whose outputs end the last segment.
  std::vector<PendingNode> tasks;      ///< The next one is last.
  /// What the tasks still read, by value id: constants, `Sizes`, and the segment's `Input`s.
  std::map<int, ir::Value> live;
  int input_count = 0;
  std::vector<Bounds> symbol_bounds;
  std::shared_ptr<const Symbols> symbols;  ///< Of the Dims in `live` and `results`.

  // The next task's formula starts over. What it has been told so far, by the question's ordinal:
  std::map<int, size_t> answers;                  ///< The first symbol of a value that it read.
  std::map<int, std::vector<ir::Value>> results;  ///< Of an opaque step that it ran.

  /// The last of the inputs, and of the symbols, are these.
  std::vector<Arrival> arrivals;
  /// Their value ids. If there are none, they are the results for `last_question`.
  std::vector<int> arrival_ids;
  int last_question = -1;

  /// This frontier with those arrivals.
  Frontier joined_by(std::vector<Arrival> tensors) const;
};

/// The subgraph of an opaque step. Its inputs arrive after the outer values that it reads.
struct Body {
  Frontier start;
  std::vector<int> captured;  ///< The slots of those outer values.
  bool counts = false;        ///< The first to arrive is a loop's counter.
};

/// Running a segment fills *slots*: first its inputs, and then what it computes.
struct Segment {
  std::shared_ptr<Symbols> symbols;
  std::vector<ir::Value> computed;
  /// The graph's outputs if this is the last segment, else the step's operands or the value to
  /// read. Their parts are `Constant`s, `Sizes`, and `Input`s that name slots.
  std::vector<ir::Value> results;

  std::optional<Frontier> next;
  std::vector<int> kept;  ///< The slots that become the next segment's inputs.
  std::optional<Opaque> step;
  std::optional<Body> body;
  std::string origin;  ///< The node that ends the segment.
  /// The value to read depends on no input but a loop's counter.
  bool reads_counter = false;
};

/// The symbols that the elements of a host tensor become.
std::vector<int64_t> as_symbols(const Tensor& tensor);

/// The start of `graph`, with nothing live yet.
Frontier start_of(const onnx::Graph& graph);
void push_nodes(const onnx::Graph& graph, std::vector<PendingNode>& tasks);

}  // namespace headrace::lower
