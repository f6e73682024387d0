#include "base/key.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/text.h"

namespace headrace {

std::string to_string(Key key) { return text("{:016x}{:016x}", key.high, key.low); }

Key digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

}  // namespace headrace
