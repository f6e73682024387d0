#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/lru_cache.h"
#include "lower/lower.h"
#include "passes/compile.h"
#include "plan/backend.h"
#include "plan/planner.h"
#include "plan/revision.h"
#include "runtime/cache_budget.h"
#include "runtime/cuts.h"

namespace headrace::runtime {

/// What all Programs of a model are compiled with.
struct Compiler {
  const lower::Lowering& model;
  plan::Backend* backend;  ///< Null for the reference.
  Device device;
  DType precision = DType::f32;
  /// Whether a segment that keeps being compiled again may be cut in smaller ones.
  bool may_cut = true;
  /// Whether a call may run on stand-bys, whose sums can be in another order.
  bool may_stand_by = true;
  Cuts cuts = {};
  CacheBudget budget = {};
  std::atomic<int64_t> programs_compiled = 0;
  std::atomic<int64_t> plans_made = 0;
};

struct ReadyPlan {
  ReadyPlan(CacheBudget& budget, size_t bytes) : charge(budget, bytes) {}

  CacheBudget::Charge charge;
  std::shared_ptr<const ReadyPlan> base;  ///< If `plan` is only a revision of another.
  Key key;                                ///< Of its symbols.
  plan::Plan plan;                        ///< Kept only for the CPU, whose kernels refer to it.
  bool has_steps = false;
  std::vector<std::vector<int64_t>> output_shapes;
  std::unique_ptr<plan::Prepared> prepared;
};

/// What has been taken out of a cache, to be destroyed once no lock is held.
using Evicted = std::vector<std::shared_ptr<const void>>;

/// One segment, compiled for every call that suits its imports and passes its guards.
class CompiledSegment {
 public:
  CompiledSegment(Compiler& compiler, lower::Segment segment,
                  const std::optional<passes::Padding>& padding);
  CompiledSegment(const CompiledSegment&) = delete;
  CompiledSegment& operator=(const CompiledSegment&) = delete;
  ~CompiledSegment();

  const lower::Segment& lowered() const { return lowered_; }
  bool is_last() const { return !lowered_.next; }
  /// Of the frontiers of the next segment and of the step's body, before anything arrives there.
  Key next_key() const { return next_key_; }
  Key body_key() const { return body_key_; }

  /// Which of the graph's outputs is just what `slot` holds; -1 if none is.
  int output_in_slot(size_t slot) const;

  /// The input slot whose memory a computed value may have, if they are of one size; else -1.
  int shared_binding(size_t computed) const {
    return computed < shared_bindings_.size() ? shared_bindings_[computed] : -1;
  }

  bool is_reference() const { return compiler_.backend == nullptr; }
  const ir::Program& program() const { return program_; }
  plan::Plan make_plan(SymbolValues symbols) const;

  /// A new one is not cached until it is given to `keep`. That drops an old one, which a call does
  /// better once the GPU is busy.
  std::shared_ptr<const ReadyPlan> plan_for(SymbolValues symbols,
                                            plan::Haste haste = plan::Haste::none);
  void keep(const std::shared_ptr<const ReadyPlan>& ready);
  /// Loads the kernels for the first of these sizes that give the GPU enough work, or else for the
  /// last that the guards admit. Calls of any size can then use them as stand-bys.
  void load_stand_bys(std::span<const std::vector<int64_t>> guesses);
  /// If sizes have been growing evenly up to these, as a decoder's do, makes the next Plan.
  void plan_ahead(SymbolValues symbols);

  /// Whether a loop's counter enters the body as a size, and not as data.
  bool counts_by_size() const { return counts_by_size_; }
  void count_by_size() { counts_by_size_ = true; }

  /// Its own, without its Plans'.
  const CacheBudget::Charge& charge() const { return charge_; }
  void list_plan_charges(std::vector<std::pair<uint64_t, size_t>>& charges);
  void evict_plans_before(uint64_t call, Evicted& evicted);

 private:
  /// Null unless the latest Plan can be revised for these symbols.
  std::shared_ptr<const ReadyPlan> revised_plan(SymbolValues symbols, Key key);

  Compiler& compiler_;
  lower::Segment lowered_;
  Key next_key_;
  Key body_key_;
  std::vector<int> output_by_slot_;
  std::atomic<bool> counts_by_size_ = false;
  ir::Program program_;
  plan::Planner planner_;
  std::optional<plan::Reviser> reviser_;
  bool may_stand_by_;
  std::vector<int> shared_bindings_;
  std::unique_ptr<plan::Executable> executable_;
  size_t own_bytes_;
  CacheBudget::Charge charge_;

  std::mutex mutex_;
  LruCache<std::shared_ptr<const ReadyPlan>> plans_;
  std::weak_ptr<const ReadyPlan> latest_base_;
  std::vector<int64_t> last_symbols_;
  std::vector<int64_t> expected_symbols_;
};

}  // namespace headrace::runtime
