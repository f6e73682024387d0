#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "runtime/program_cache.h"

namespace headrace::runtime {

/// All that has been compiled for a model, by frontier. Programs, Plans, derived constants and
/// failed lowerings share one budget: `kAllowance`, plus twice the most that one call has used,
/// plus `kAllowancePerSegment` for each segment of that call.
class CodeCache {
 public:
  static constexpr size_t kAllowance = size_t{32} << 20;
  /// Each segment meets its own range of sizes and ranks, and needs a Plan for each.
  static constexpr size_t kAllowancePerSegment = size_t{160} << 10;

  /// `compiler` outlives it.
  explicit CodeCache(Compiler& compiler) : compiler_(compiler) {}

  /// The cache that `key` names. If there is none, `make(compiler)` gives it.
  template <class Make>
  std::shared_ptr<ProgramCache> programs_at(Key key, const Make& make) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = caches_.find(key); found != caches_.end()) return found->second;
    return caches_[key] = make(compiler_);
  }

  /// The tensor of a large constant that a Program takes as data. It is evaluated once.
  Tensor elements_of(const ir::Value& constant);

  /// First evicts what was used longest ago, if the budget is passed.
  void begin_call();

  /// Evicts all that the latest call did not use.
  void release();

 private:
  struct Elements {
    Elements(CacheBudget& budget, Tensor evaluated);

    Tensor tensor;
    CacheBudget::Charge charge;
  };

  void trim();
  void evict_before(uint64_t call, Evicted& evicted);

  Compiler& compiler_;
  std::atomic<size_t> limit_ = kAllowance;
  std::mutex mutex_;
  std::unordered_map<Key, std::shared_ptr<ProgramCache>> caches_;
  std::unordered_map<Key, Elements> constants_;
};

}  // namespace headrace::runtime
