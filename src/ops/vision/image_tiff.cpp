#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>
#include <vector>

#include "base/fail.h"
#include "ops/vision/image_files.h"
#include "ops/vision/image_tiff_port.h"

namespace headrace::ops {
namespace {

/// A file in memory, as libtiff's callbacks see it.
struct Stream {
  std::string_view bytes;
  uint64_t position = 0;

  static Stream& of(thandle_t handle) { return *static_cast<Stream*>(handle); }

  static tmsize_t read(thandle_t handle, void* target, tmsize_t count) {
    auto& [bytes, position] = of(handle);
    if (position >= bytes.size()) return 0;
    const size_t copied = bytes.copy(static_cast<char*>(target), count, position);
    position += copied;
    return static_cast<tmsize_t>(copied);
  }
  static toff_t seek(thandle_t handle, toff_t offset, int origin) {
    auto& [bytes, position] = of(handle);
    position = offset + (origin == SEEK_SET ? 0 : origin == SEEK_CUR ? position : bytes.size());
    return position;
  }
  static toff_t size(thandle_t handle) { return of(handle).bytes.size(); }
  static int map(thandle_t handle, void** start, toff_t* size) {
    *start = const_cast<char*>(of(handle).bytes.data());  // libtiff only reads it.
    *size = of(handle).bytes.size();
    return 1;
  }
  static tmsize_t write(thandle_t /*handle*/, void* /*source*/, tmsize_t /*count*/) { return -1; }
  static int close(thandle_t /*handle*/) { return 0; }
};

template <class T>
T tag_of(TIFF* file, uint32_t tag) {
  T value = 0;
  TIFFGetFieldDefaulted(file, tag, &value);
  return value;
}

/// The other formats drop alpha. libtiff multiplies by it, unless it thinks that this was done.
void ignore_alpha(TIFF* file) {
  uint16_t count = 0;
  const uint16_t* kinds = nullptr;
  if (TIFFGetField(file, TIFFTAG_EXTRASAMPLES, &count, &kinds) == 0 || count == 0) return;
  const std::vector<uint16_t> associated(count, EXTRASAMPLE_ASSOCALPHA);
  TIFFSetField(file, TIFFTAG_EXTRASAMPLES, count, associated.data());
}

void require_supported_form(TIFF* file) {
  if (const char* codec = omitted_tiff_codec(tag_of<uint16_t>(file, TIFFTAG_COMPRESSION))) {
    fail(ErrorKind::unsupported, "a TIFF file compressed with {} is not supported", codec);
  }
  std::array<char, 1024> reason{};  // The size that libtiff asks for.
  if (TIFFRGBAImageOK(file, reason.data()) != 0) return;
  fail(ErrorKind::unsupported, "this form of TIFF is not supported; libtiff says: {}",
       reason.data());
}

/// The raster as `orientation` says to show it. libtiff can only mirror, and not transpose.
Tensor upright(const uint32_t* raster, int64_t width, int64_t height, int orientation) {
  const auto is_any = [&](std::initializer_list<int> list) {
    return std::ranges::find(list, orientation) != list.end();
  };
  const bool transposes = orientation >= ORIENTATION_LEFTTOP;
  const bool mirrors_columns = is_any(
      {ORIENTATION_TOPRIGHT, ORIENTATION_BOTRIGHT, ORIENTATION_RIGHTBOT, ORIENTATION_LEFTBOT});
  const bool mirrors_rows = is_any(
      {ORIENTATION_BOTRIGHT, ORIENTATION_BOTLEFT, ORIENTATION_RIGHTTOP, ORIENTATION_RIGHTBOT});
  Tensor image(DType::u8,
               {transposes ? width : height, transposes ? height : width, kImageChannels});
  for (int64_t y = 0; y < height; ++y) {
    const int64_t row = mirrors_rows ? height - 1 - y : y;
    for (int64_t x = 0; x < width; ++x) {
      const int64_t column = mirrors_columns ? width - 1 - x : x;
      const int64_t place = transposes ? column * height + row : row * width + column;
      uint8_t* rgb = static_cast<uint8_t*>(image.data()) + place * kImageChannels;
      const uint32_t pixel = raster[y * width + x];
      rgb[0] = TIFFGetR(pixel);
      rgb[1] = TIFFGetG(pixel);
      rgb[2] = TIFFGetB(pixel);
    }
  }
  return image;
}

}  // namespace

// Of several pages, the first is taken.
std::optional<Tensor> decode_tiff(std::string_view bytes, int64_t most_pixels) {
  // Tables widen as they are read, and even a tiny image may lie in a large tile.
  const size_t overhead = 8 * bytes.size() + (size_t{16} << 20);
  limit_tiff_blocks(overhead);
  Stream stream{bytes};
  const std::unique_ptr<TIFF, decltype(&TIFFClose)> file(
      TIFFClientOpen("", "r", &stream, Stream::read, Stream::write, Stream::seek, Stream::close,
                     Stream::size, Stream::map, /*unmap=*/nullptr),
      TIFFClose);
  if (!file) return std::nullopt;
  const int64_t width = tag_of<uint32_t>(file.get(), TIFFTAG_IMAGEWIDTH);
  const int64_t height = tag_of<uint32_t>(file.get(), TIFFTAG_IMAGELENGTH);
  if (width == 0 || height == 0) return std::nullopt;
  limit_pixels(width, height, most_pixels);
  // One strip may hold the whole image, in samples of 16 bits with a few to spare.
  limit_tiff_blocks(overhead + 16 * width * height);
  ignore_alpha(file.get());
  require_supported_form(file.get());

  // Asking for the file's own orientation gives the pixels in the order that they are stored.
  const int orientation = tag_of<uint16_t>(file.get(), TIFFTAG_ORIENTATION);
  const std::unique_ptr<uint32_t, decltype(&_TIFFfree)> raster(
      static_cast<uint32_t*>(_TIFFcalloc(width * height, sizeof(uint32_t))), _TIFFfree);
  if (!raster) throw std::bad_alloc();
  if (TIFFReadRGBAImageOriented(file.get(), width, height, raster.get(), orientation,
                                /*stop_on_error=*/1) == 0) {
    return std::nullopt;
  }
  return upright(raster.get(), width, height, orientation);
}

}  // namespace headrace::ops
