#pragma once

#include <vector>

#include "plan/plan.h"

namespace headrace::plan {

/// Makes a Program's Plans. Layers repeat, so it works out the sizes of only one step and one
/// buffer of each kind: a decoder needs a new Plan for every token.
class Planner {
 public:
  /// `program` outlives it.
  explicit Planner(const ir::Program& program);

  Plan plan(SymbolValues symbols, const CostModel& costs) const;

 private:
  struct Kinds {
    std::vector<int> kind_of;
    std::vector<int> first_of;
  };

  template <class Item>
  static Kinds sort_into_kinds(const std::vector<Item>& items);

  const ir::Program& program_;
  Kinds steps_;
  Kinds buffers_;
};

}  // namespace headrace::plan
