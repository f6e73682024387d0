// Reusing a Plan when only the sizes of inputs have changed. A decoder with a KV cache in place is
// such a case: its attention mask grows with each token, and only one reduction reads that.
#pragma once

#include <optional>
#include <vector>

#include "plan/plan.h"

namespace headrace::plan {

class Reviser {
 public:
  /// `program` outlives it.
  explicit Reviser(const ir::Program& program);

  /// A Plan of only those steps of `base` that differ for `symbols`, with no buffers. Nothing,
  /// unless they differ only in what they read of inputs. All that the checker proved of `base`
  /// then still holds, except that those reads are in bounds, which this checks.
  std::optional<Plan> revise(const Plan& base, SymbolValues symbols) const;

 private:
  /// One of the Program's sizes that is not constant.
  struct Size {
    Dim dim;
    bool concerns_writes = false;
    std::vector<int> steps = {};
  };

  void check_reads(const PlannedStep& planned, SymbolValues symbols) const;

  const ir::Program& program_;
  std::vector<Size> sizes_;
  std::vector<char> reads_symbols_;  ///< By step: whether its primitive has sizes of its own.
};

}  // namespace headrace::plan
