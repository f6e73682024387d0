#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "runtime/program_cache.h"

namespace headrace::runtime {

/// All that has been compiled for a model, by frontier. Programs, Plans, derived constants and
/// failed lowerings share one budget: `kAllowance`, plus twice the most that one call has used.
class CodeCache {
 public:
  static constexpr size_t kAllowance = size_t{32} << 20;

  /// `compiler` outlives it.
  explicit CodeCache(Compiler& compiler) : compiler_(compiler) {}

  /// The cache that `key` names. If there is none, `make(compiler)` gives it.
  template <class Make>
  std::shared_ptr<ProgramCache> programs_at(Key key, const Make& make) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = caches_.find(key); found != caches_.end()) return found->second;
    return caches_[key] = make(compiler_);
  }

  /// First evicts what was used longest ago, if the budget is passed.
  void begin_call();

  /// Evicts all that the latest call did not use.
  void release();

 private:
  void trim();
  void evict_before(uint64_t call, Evicted& evicted);

  Compiler& compiler_;
  std::atomic<size_t> limit_ = kAllowance;
  std::mutex mutex_;
  std::unordered_map<Key, std::shared_ptr<ProgramCache>> caches_;
};

}  // namespace headrace::runtime
