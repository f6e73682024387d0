#include "lower/segment.h"

#include <bit>
#include <ranges>
#include <utility>

#include "base/dtype.h"
#include "base/elements.h"

namespace headrace::lower {

Frontier Frontier::joined_by(std::vector<Arrival> tensors) const {
  if (last_question < 0 && tensors.size() != arrival_ids.size()) {
    broken_invariant("a tensor for each input of the graph");
  }
  Frontier joined = *this;
  for (const Arrival& tensor : tensors) {
    joined.symbol_bounds.insert(joined.symbol_bounds.end(), tensor.is_size ? 1 : tensor.rank,
                                kSizeBounds);
    ++joined.input_count;
  }
  joined.arrivals = std::move(tensors);
  return joined;
}

std::vector<int64_t> as_symbols(const Tensor& tensor) {
  if (!is_float(tensor.dtype())) return to_integers(tensor);
  std::vector<int64_t> bits;
  for (const double real : to_reals(tensor)) bits.push_back(std::bit_cast<int64_t>(real));
  return bits;
}

Frontier start_of(const onnx::Graph& graph) {
  Frontier start;
  start.graph = &graph;
  push_nodes(graph, start.tasks);
  return start;
}

void push_nodes(const onnx::Graph& graph, std::vector<PendingNode>& tasks) {
  for (const onnx::Node& node : std::views::reverse(graph.nodes)) tasks.push_back({&node});
}

}  // namespace headrace::lower
