// A sort first orders tiles of each row, and then merges those runs. No run is kept beyond the
// number of elements that are wanted, so a top-k soon has little left to do.
#pragma once

#include <string>
#include <vector>

#include "gpu/generator.h"

namespace headrace::gpu {

/// Sorted runs, of which each stands for `span` columns of a row and keeps the first `kept`.
struct SortedRuns {
  int64_t span;
  Dim count;  ///< For each row.
  Dim kept;
  MemoryRef place;
  bool are_last;  ///< Their positions go to the output instead.
};

/// Plans the passes and their workspace. A back end writes the two kernels.
class SortGenerator : public Generator {
 public:
  static constexpr int kWays = 8;

  explicit SortGenerator(const ir::Step& step) : step_(step) {}

  Variant default_variant() const final;
  Variant choose_variant(const plan::PlannedStep& planned) const final;
  std::vector<Recipe> generate(const Variant& variant, bool wide_index) const final;

 protected:
  virtual Recipe sort_tiles(const SortedRuns& next, bool wide_index) const = 0;
  /// Makes one run of each `kWays`.
  virtual Recipe merge_runs(const SortedRuns& given, const SortedRuns& next,
                            bool wide_index) const = 0;

  const ir::Step& step() const { return step_; }
  Dim rows() const { return product(std::span(step_.core.shape()).first(step_.core.rank() - 1)); }
  const Dim& columns() const { return step_.operands[0].layout.shape.back(); }
  Dim entries_in(const SortedRuns& runs) const { return rows() * runs.count * runs.kept; }

 private:
  const ir::Step& step_;
};

/// Whether the elements of a sort or an arg-reduction are ordered by keys of 64 bits, and not 32.
bool has_wide_keys(const ir::Step& step);

/// Of a key and its position.
int64_t entry_bytes(const ir::Step& step, bool wide_index);

}  // namespace headrace::gpu
