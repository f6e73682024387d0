#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "base/key.h"
#include "gpu/kernel.h"

namespace headrace::gpu {

/// The loaded kernels that all models share. Any thread may use it.
///
/// Unloading may wait for the whole GPU. So a kernel that nothing uses stays until there are many
/// such, and goes only while another is being loaded, which is slow in any case.
class CodeStore {
 public:
  explicit CodeStore(size_t most_idle) : most_idle_(most_idle) {}

  /// Null if the code is not there.
  CodeHandle find(Key key);

  /// Calls `load` unless the code is there. Other keys do not wait for that.
  CodeHandle find_or_load(Key key, const std::function<CodeHandle()>& load);

 private:
  struct Slot {
    std::mutex mutex;
    CodeHandle code;
    uint64_t last_use = 0;
  };

  std::shared_ptr<Slot> slot_for(Key key);
  void unload_idle();

  const size_t most_idle_;
  std::mutex mutex_;
  std::unordered_map<Key, std::shared_ptr<Slot>> slots_;
  uint64_t uses_ = 0;
};

}  // namespace headrace::gpu
