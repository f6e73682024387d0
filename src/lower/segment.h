// A model is lowered, compiled and run one segment at a time.
//
// A segment ends, in a graph break, where lowering needs what only running can give. That is either
// the elements of a value (a shape fed as an input, NonZero's count, an If's condition), which are
// read back and become symbols; or the results of an opaque step, whose sizes do. The next segment
// starts at the node that asked. A model without such a node is a single segment.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/symbolic/symbols.h"
#include "lower/environment.h"
#include "onnx/model.h"

namespace headrace::lower {

/// A tensor that a segment is handed with only its type and rank known: an input of a graph, or a
/// result of an opaque step. It takes a slot, and each of its axes is a symbol.
struct Arrival {
  DType dtype;
  int rank;
  /// A loop's counter that is lowered as a size. Its value is its symbol.
  bool is_size = false;

  int symbol_count() const { return is_size ? 1 : rank; }
  Key key() const { return key_of(dtype, rank, is_size); }
};

/// What a node's formula has been told. It starts over after each graph break.
struct Answer {
  int question;             ///< Its ordinal among the formula's.
  int elements = 0;         ///< Of a value that was read. Each is a symbol.
  size_t result_count = 0;  ///< Of an opaque step. Each is an arrival.

  Key key() const { return key_of(question, elements, result_count); }
};

/// Where a segment starts. All calls that reach one frontier share its Programs.
struct Frontier {
  const onnx::Graph* graph = nullptr;  ///< Whose outputs end the last segment.
  int place = 0;                       ///< In the `Outline`.

  /// At a graph's start, the value ids of the first arrivals.
  std::vector<int> input_ids = {};
  /// Elsewhere, the arrivals and the symbols are those of these, in order.
  std::vector<Answer> answers = {};

  std::vector<Arrival> arrivals = {};
  std::vector<Bounds> symbol_bounds = {};

  /// With the graph's inputs, or with the results of the last question's step.
  Frontier joined_by(std::span<const Arrival> tensors) const;

  Key key() const;
};

/// The subgraph of an opaque step.
struct Body {
  Frontier start;
  std::vector<int> captures;  ///< The ids of the outer values that it reads.
  bool counts = false;        ///< The first to arrive is a loop's counter.
};

/// Running a segment fills *slots*: first its arrivals, then its imports, then what it computes.
struct Segment {
  std::shared_ptr<Symbols> symbols;  ///< The frontier's come first.
  std::vector<int> guard_places;     ///< The node that left each guard.
  std::vector<Import> imports;
  std::vector<ir::Value> computed;

  /// The graph's outputs if this is the last segment, else the step's operands or the value to
  /// read, or nothing at a cut. Their parts are `Constant`s, `Sizes`, and `Input`s that name slots.
  std::vector<ir::Value> results;

  std::optional<Frontier> next;
  std::vector<Export> exports;
  std::vector<int> released;  ///< The ids of earlier exports that are dead after it.
  /// If it ends at the node that it resumed, its frontier's arrivals and symbols go on to the next.
  size_t repeated_symbols = 0;

  std::optional<Opaque> step;
  std::optional<Body> body;
  std::string origin;  ///< The node that asked, if one did.
  /// The value to read depends on no input but a loop's counter.
  bool reads_counter = false;
};

/// How a value whose Form keeps changing is imported as a plain tensor.
struct Loosening {
  std::vector<Bounds> extents;  ///< The sizes that it has had.
  /// Otherwise a large constant keeps its Form, so that it can be prepacked.
  bool covers_large_constants = false;
};

/// What the runtime has learnt from earlier calls, so that fewer Programs will serve the next.
struct Advice {
  std::unordered_map<int, Loosening> loose;  ///< By value id.
  /// Whether to end a segment before a place, though nothing is asked there.
  std::function<bool(int place)> is_cut = nullptr;
};

/// A segment cannot be lowered for the values that it has imported, or for those that arrive.
struct LoweringError : Error {
  LoweringError(const Error& cause, std::vector<Import> read)
      : Error(cause), imports(std::move(read)) {}

  std::vector<Import> imports;
};

/// The symbols that the elements of a host tensor become.
std::vector<int64_t> as_symbols(const Tensor& tensor);

}  // namespace headrace::lower
