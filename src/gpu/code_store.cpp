#include "gpu/code_store.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace headrace::gpu {

CodeHandle CodeStore::find(Key key) {
  const std::shared_ptr<Slot> slot = slot_for(key);
  const std::scoped_lock lock(slot->mutex);
  return slot->code;
}

CodeHandle CodeStore::find_or_load(Key key, const std::function<CodeHandle()>& load) {
  if (CodeHandle code = find(key)) return code;
  const std::shared_ptr<Slot> slot = slot_for(key);

  unload_idle();
  const std::scoped_lock lock(slot->mutex);
  if (!slot->code) slot->code = load();
  return slot->code;
}

std::shared_ptr<CodeStore::Slot> CodeStore::slot_for(Key key) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Slot>& slot = slots_[key];
  if (!slot) slot = std::make_shared<Slot>();
  slot->last_use = ++uses_;
  return slot;
}

// The older half goes at once, so that the GPU is seldom waited for.
void CodeStore::unload_idle() {
  std::vector<std::shared_ptr<Slot>> unloaded;  // Destroyed after the lock is released.
  const std::scoped_lock lock(mutex_);
  if (slots_.size() <= most_idle_) return;
  std::vector<std::pair<uint64_t, Key>> idle;
  for (const auto& [key, slot] : slots_) {
    if (slot.use_count() > 1) continue;
    const std::scoped_lock reading(slot->mutex);
    if (slot->code.use_count() <= 1) idle.emplace_back(slot->last_use, key);
  }
  if (idle.size() <= most_idle_) return;
  std::ranges::sort(idle);
  idle.resize(idle.size() - most_idle_ / 2);
  for (const auto& [last_use, key] : idle) unloaded.push_back(slots_.extract(key).mapped());
}

}  // namespace headrace::gpu
