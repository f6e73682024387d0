#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "support/bytes.h"

namespace headrace::server {

/// The header and checksum around a deflate stream.
enum class Wrapping : bool { zlib, gzip };

std::string deflated(const Payload& plain, Wrapping wrapping);

/// Takes either wrapping. Stops and refuses once the result passes `most_bytes`, which
/// `limit_flag` sets.
std::string inflated(std::string_view packed, size_t most_bytes, std::string_view limit_flag);

}  // namespace headrace::server
