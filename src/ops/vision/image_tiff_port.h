// What headrace gives libtiff in place of parts of Debian's build.
#pragma once

#include <cstddef>

namespace headrace::ops {

/// The most that libtiff may allocate at once on this thread. It asks for whatever a file claims.
void limit_tiff_blocks(size_t bytes);

/// The name of a compression scheme whose codec is left out, or null.
const char* omitted_tiff_codec(int scheme);

}  // namespace headrace::ops
