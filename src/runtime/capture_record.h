#pragma once

#include <mutex>
#include <string>

#include "base/lru_cache.h"
#include "runtime/signature.h"

namespace headrace::runtime {

/// Knows from earlier calls whether one with the same shapes can be captured, so that one that
/// cannot is refused before it has enqueued anything.
class CaptureRecord {
 public:
  /// `reader` is the first node that read a tensor on the host, or empty.
  void note(const CallShapes& shapes, const std::string& reader);
  /// As `note`, unless a call has told already.
  void guess(const CallShapes& shapes, const std::string& reader);
  void require_capturable(const CallShapes& shapes, const Signature& signature);

 private:
  static constexpr size_t kMostShapes = 4096;

  std::mutex mutex_;
  LruCache<std::string> readers_{kMostShapes};
};

}  // namespace headrace::runtime
