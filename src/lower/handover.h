#pragma once

#include <vector>

#include "ir/value_map.h"
#include "lower/importer.h"

namespace headrace::lower {

/// Hands values on from a segment that ends, adding to what it computes. The segment has imported
/// all that it will.
class Handover {
 public:
  Handover(Segment& segment, const Importer& inputs) : segment_(segment), inputs_(inputs) {}

  /// `value` as one of the segment's results.
  ir::Value result(const ir::Value& value);

  /// As `result`, but computed into memory of its own, even if it is a constant or a repeat.
  ir::Value output(const ir::Value& value);

  /// For later segments.
  Export exported(int id, const ir::Value& value);

  /// As `exported`, but as one tensor, whose Form says nothing of the sequence's items.
  Export packed(int id, const ir::Value& sequence);

 private:
  ir::Value in_slot(const ir::Value& part);
  int compute(const ir::Value& value);

  Segment& segment_;
  const Importer& inputs_;
  ir::ValueMap<int> slots_;
  Shape form_symbols_;  ///< By the segment's symbols, for the Form being made.
};

}  // namespace headrace::lower
