// Sequences of different lengths, laid end to end, as continuous batching has them.
#pragma once

#include "ops/vocabulary.h"

namespace headrace::ops {

class RaggedBatch {
 public:
  /// `offsets` says where each sequence starts, and where the last ends. None is longer than a
  /// positive `bound`; without one, the longest one's length is read back to the host.
  RaggedBatch(const Node& node, const ir::Value& offsets, const Dim& tokens, const Dim& bound = 0);

  Dim sequences() const { return lengths_.dim(0); }
  const Dim& longest() const { return longest_; }
  /// int64, for each sequence.
  const ir::Value& lengths() const { return lengths_; }
  /// int64, for each token: its sequence, and its place in that.
  const ir::Value& owners() const { return owners_; }
  const ir::Value& places() const { return places_; }

  /// `[tokens, ...]` as `[sequences, longest, ...]`, with zeros after each sequence.
  ir::Value padded(const ir::Value& x) const;
  /// The reverse.
  ir::Value packed(const ir::Value& x) const;

 private:
  ir::Value starts_;
  ir::Value lengths_;
  Dim longest_;
  ir::Value owners_;
  ir::Value places_;
};

}  // namespace headrace::ops
