#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "runtime/compiled_segment.h"

namespace headrace::runtime {

/// A model cannot be lowered for the shapes of a call.
struct ShapeError : Error {
  explicit ShapeError(const Error& cause) : Error(cause) {}
};

/// The Programs that start at one frontier, and the lowerings that have failed there.
class ProgramCache {
 public:
  /// With `mask_slot`, the start has the tables of runtime/padding.h for that input.
  ProgramCache(Compiler& compiler, lower::Frontier start,
               std::optional<int> mask_slot = std::nullopt);

  const lower::Frontier& start() const { return start_; }

  /// `symbols` holds the frontier's, and is left with all of the segment's.
  std::shared_ptr<CompiledSegment> find_or_compile(
      std::vector<int64_t>& symbols, const lower::Environment& environment = lower::Environment());

  const CacheBudget::Charge& charge() const { return charge_; }
  /// Adds the last call and the bytes of each Program, Plan and failure.
  void list_charges(std::vector<std::pair<uint64_t, size_t>>& charges);
  void evict_before(uint64_t call, Evicted& evicted);

 private:
  struct Failure {
    Failure(CacheBudget& budget, const lower::LoweringError& cause, std::vector<int64_t> given);

    lower::LoweringError error;
    std::vector<int64_t> symbols;
    CacheBudget::Charge charge;
  };

  std::shared_ptr<CompiledSegment> find(std::vector<int64_t>& symbols,
                                        const lower::Environment& environment);
  std::shared_ptr<CompiledSegment> compile(SymbolValues symbols,
                                           const lower::Environment& environment);
  void learn_from_miss(SymbolValues symbols, const lower::Environment& environment);
  void cut_at_failed_guards(const lower::Segment& segment, SymbolValues symbols);
  void separate_failed_imports(const lower::Segment& segment,
                               const lower::Environment& environment);
  /// For each node, the combinations of Forms that the Programs import for it.
  std::map<int, std::set<Key>> forms_read_by_place();
  void cut_at(int place);

  Compiler& compiler_;
  const lower::Frontier start_;
  const std::optional<int> mask_slot_;
  CacheBudget::Charge charge_;

  std::mutex compiling_;  ///< Held for long, so calls that need no compiling never take it.
  int64_t compiled_ = 0;  ///< Guarded by that, as the next is.
  lower::Advice advice_;

  std::mutex mutex_;
  std::list<std::shared_ptr<CompiledSegment>> segments_;  ///< The latest used is first.
  std::list<Failure> failures_;                           ///< Likewise.
};

}  // namespace headrace::runtime
