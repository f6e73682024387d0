// Concat without a copy: the step that computes a part writes it into its slice of the whole.
#pragma once

#include <unordered_set>

#include "ir/layout.h"
#include "ir/target.h"
#include "passes/fusion.h"

namespace headrace::passes {

/// Decides which values are stored inside the buffer of a Concat.
///
/// A part goes there if its step can write the slice and all its readers can read it, with no loss
/// of speed. A Concat is such a part too, so the layers of a dense block fill one buffer.
class ConcatSlices {
 public:
  /// Where a value lies.
  struct Home {
    Value whole;  ///< What the buffer holds: the outermost Concat, or the value itself.
    ir::Layout layout;
  };

  struct PlacedPart {
    Value value;
    ir::Layout slice;  ///< Within the buffer of the Concat's home.
    bool is_in_place;  ///< If not, the Concat must copy it there.
  };

  /// The `rematerialised` values have no step to write them.
  ConcatSlices(const Uses& uses, const Fusion& fusion,
               const std::unordered_set<Key>& rematerialised, const ir::Target& target);

  Home home_of(const Value& value) const;

  /// Its inputs; but where the first few are those of another Concat, that one in their place.
  const std::vector<PlacedPart>& parts_of(const Value& concat) const { return parts_.at(concat); }

 private:
  void place_parts(const Value& concat, const Values& parts);
  bool try_to_place(const Value& part, const Home& slice);
  bool can_write_slice(const Value& value) const;
  bool suits_readers(const Value& value, const ir::Layout& layout, const ir::Layout& dense) const;

  const Uses& uses_;
  const Fusion& fusion_;
  const std::unordered_set<Key>& rematerialised_;
  const ir::Target& target_;
  ir::ValueMap<Home> homes_;  ///< Of the values that lie inside another.
  ir::ValueMap<std::vector<PlacedPart>> parts_;
};

}  // namespace headrace::passes
