#include "runtime/code_cache.h"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

namespace headrace::runtime {

void CodeCache::begin_call() {
  if (compiler_.budget.bytes() > limit_) trim();
  compiler_.budget.begin_call();
}

void CodeCache::trim() {
  Evicted evicted;
  const std::scoped_lock lock(mutex_);
  const uint64_t latest = compiler_.budget.latest_call();
  std::vector<std::pair<uint64_t, size_t>> charges;
  for (const auto& [key, cache] : caches_) cache->list_charges(charges);
  std::ranges::sort(charges, std::greater<>());

  size_t kept = 0;
  auto next = charges.begin();
  for (; next != charges.end() && next->first >= latest; ++next) kept += next->second;
  limit_ = std::max<size_t>(limit_, kAllowance + 2 * kept);
  if (compiler_.budget.bytes() <= limit_) return;

  // With room to spare, so that the next calls need not look through it all again.
  const size_t target = limit_ - limit_ / 4;
  for (; next != charges.end() && kept + next->second <= target; ++next) kept += next->second;
  if (next != charges.end()) evict_before(next->first + 1, evicted);
}

void CodeCache::release() {
  Evicted evicted;
  const std::scoped_lock lock(mutex_);
  evict_before(compiler_.budget.latest_call(), evicted);
  limit_ = kAllowance;
}

void CodeCache::evict_before(uint64_t call, Evicted& evicted) {
  for (const auto& [key, cache] : caches_) cache->evict_before(call, evicted);
  std::erase_if(caches_,
                [&](const auto& entry) { return entry.second->charge().last_call() < call; });
}

}  // namespace headrace::runtime
