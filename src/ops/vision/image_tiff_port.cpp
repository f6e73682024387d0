// The linker takes an object from an archive only for a symbol that is still missing, so these
// definitions keep libtiff's own out.
#include "ops/vision/image_tiff_port.h"

#include <tiffio.h>

#include <cstdlib>
#include <cstring>
#include <utility>

namespace {

thread_local size_t largest_block = 0;

bool may_allocate(tmsize_t bytes) { return bytes > 0 && std::cmp_less_equal(bytes, largest_block); }

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming,
// readability-inconsistent-declaration-parameter-name)
extern "C" {

// libtiff's porting layer. Its own prints errors, and cannot be linked into a shared library.

TIFFErrorHandler _TIFFerrorHandler = nullptr;
TIFFErrorHandler _TIFFwarningHandler = nullptr;

// A damaged file leaves pixels unwritten, which must not show what the memory held before.
void* _TIFFmalloc(tmsize_t bytes) { return may_allocate(bytes) ? std::calloc(1, bytes) : nullptr; }
void* _TIFFcalloc(tmsize_t count, tmsize_t size) {
  tmsize_t bytes = 0;
  return __builtin_mul_overflow(count, size, &bytes) ? nullptr : _TIFFmalloc(bytes);
}
void* _TIFFrealloc(void* block, tmsize_t bytes) {
  return may_allocate(bytes) ? std::realloc(block, bytes) : nullptr;
}
void _TIFFfree(void* block) { std::free(block); }
void _TIFFmemset(void* target, int byte, tmsize_t bytes) { std::memset(target, byte, bytes); }
void _TIFFmemcpy(void* target, const void* source, tmsize_t bytes) {
  if (bytes > 0) std::memcpy(target, source, bytes);
}
int _TIFFmemcmp(const void* a, const void* b, tmsize_t bytes) { return std::memcmp(a, b, bytes); }

// Rare codecs. JBIG's library is under the GPL, LERC's cannot be linked into a shared library, and
// WebP's would bring its encoder.
int TIFFInitJBIG(TIFF* /*file*/, int /*scheme*/) { return 1; }
int TIFFInitLERC(TIFF* /*file*/, int /*scheme*/) { return 1; }
int TIFFInitWebP(TIFF* /*file*/, int /*scheme*/) { return 1; }

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming,
// readability-inconsistent-declaration-parameter-name)

namespace headrace::ops {

void limit_tiff_blocks(size_t bytes) { largest_block = bytes; }

const char* omitted_tiff_codec(int scheme) {
  switch (scheme) {
    case COMPRESSION_JBIG: return "JBIG";
    case COMPRESSION_LERC: return "LERC";
    case COMPRESSION_WEBP: return "WebP";
    default: return nullptr;
  }
}

}  // namespace headrace::ops
