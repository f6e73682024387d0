#pragma once

#include <unordered_map>
#include <vector>

#include "onnx/model.h"

namespace headrace::lower {

/// A model's nodes in one row: each is followed by those of its subgraphs, and each graph by a mark
/// of its end. A *place* is an index into that row, and says all that is left to be lowered.
class Outline {
 public:
  /// `model` outlives it.
  explicit Outline(const onnx::Model& model);

  int start_of(const onnx::Graph& graph) const { return starts_.at(&graph); }

  /// Null at the end of a graph.
  const onnx::Node* node_at(int place) const { return entries_[place].node; }
  const onnx::Graph& graph_at(int place) const { return *entries_[place].graph; }

  /// The place after a node and its subgraphs.
  int after(int place) const { return entries_[place].after; }
  /// The place of the node whose subgraph holds `place`.
  int owner_of(int place) const { return entries_[place].owner; }

  /// Whether a value is still read, at `place` or later.
  bool is_live(int id, int place) const { return lives_[id].last_use >= place; }
  bool is_graph_input(int id) const { return lives_[id].is_input; }

  /// The values from before `begin` whose last reader lies from there up to, not including, `end`.
  std::vector<int> dying_between(int begin, int end) const;

 private:
  struct Entry {
    const onnx::Node* node;
    const onnx::Graph* graph;
    int owner;
    int after = 0;
    std::vector<int> dying = {};
  };
  struct Life {
    int definition = -1;
    int last_use = -1;
    bool is_input = false;
  };

  void add(const onnx::Graph& graph, int owner);

  std::vector<Entry> entries_;
  std::vector<Life> lives_;  ///< By value id.
  std::unordered_map<const onnx::Graph*, int> starts_;
};

}  // namespace headrace::lower
