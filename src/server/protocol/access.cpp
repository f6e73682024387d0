#include "protocol/access.h"

#include <openssl/crypto.h>

#include <algorithm>

#include "support/failure.h"

namespace headrace::server {

void authorize(const Endpoint& endpoint, CallGroup group, const FindHeader& find_header) {
  const std::string_view name = kCallGroups[static_cast<size_t>(group)];
  for (const Restriction& restriction : endpoint.restrictions) {
    if (std::ranges::count(restriction.groups, name) == 0) continue;
    const std::string& secret = restriction.value;
    const std::optional<std::string_view> given = find_header(restriction.header);
    if (!given || given->size() != secret.size() ||
        CRYPTO_memcmp(given->data(), secret.data(), secret.size()) != 0) {
      refuse(Status::forbidden, "{} calls are restricted: the header {} is missing or wrong", name,
             quote(restriction.header));
    }
  }
}

}  // namespace headrace::server
