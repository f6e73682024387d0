#include "runtime/code_cache.h"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

namespace headrace::runtime {

CodeCache::Elements::Elements(CacheBudget& budget, Tensor evaluated)
    : tensor(std::move(evaluated)), charge(budget, tensor.byte_count()) {}

Tensor CodeCache::elements_of(const ir::Value& constant) {
  const Key key = constant.key();
  if (const std::scoped_lock lock(mutex_); constants_.contains(key)) {
    const Elements& found = constants_.at(key);
    found.charge.touch();
    return found.tensor;
  }
  Tensor evaluated = lower::assemble(constant, {}, {});
  const std::scoped_lock lock(mutex_);
  return constants_.try_emplace(key, compiler_.budget, std::move(evaluated)).first->second.tensor;
}

void CodeCache::begin_call() {
  if (compiler_.budget.bytes() > limit_) trim();
  compiler_.budget.begin_call();
}

void CodeCache::trim() {
  Evicted evicted;
  const std::scoped_lock lock(mutex_);
  const uint64_t latest = compiler_.budget.latest_call();
  std::vector<std::pair<uint64_t, size_t>> charges;
  size_t segments = 0;  // Of the latest call.
  for (const auto& [key, cache] : caches_) {
    cache->list_charges(charges);
    if (cache->charge().last_call() >= latest) ++segments;
  }
  for (const auto& [key, elements] : constants_)
    charges.emplace_back(elements.charge.last_call(), elements.charge.bytes());
  std::ranges::sort(charges, std::greater<>());

  size_t kept = 0;
  auto next = charges.begin();
  for (; next != charges.end() && next->first >= latest; ++next) kept += next->second;
  limit_ = std::max<size_t>(limit_, kAllowance + 2 * kept + segments * kAllowancePerSegment);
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
  std::erase_if(constants_,
                [&](const auto& entry) { return entry.second.charge.last_call() < call; });
}

}  // namespace headrace::runtime
