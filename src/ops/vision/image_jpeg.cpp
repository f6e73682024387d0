#include <cstdio>  // libjpeg's header needs it first.

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <exception>
#include <memory>
#include <vector>

#include "ops/vision/image_files.h"

namespace headrace::ops {
namespace {

/// Each scan of a progressive file passes over every pixel. Encoders write about ten.
constexpr int kMostScans = 256;

struct Damaged : std::exception {};

void limit_scans(j_common_ptr file) {
  if (reinterpret_cast<j_decompress_ptr>(file)->input_scan_number > kMostScans) throw Damaged();
}

Tensor read_pixels(jpeg_decompress_struct& file, int64_t most_pixels) {
  jpeg_read_header(&file, TRUE);
  Tensor image = blank_image(file.image_width, file.image_height, most_pixels);
  const bool is_cmyk = file.num_components == 4;
  file.out_color_space = is_cmyk ? JCS_CMYK : JCS_RGB;
  jpeg_start_decompress(&file);
  std::vector<uint8_t> inks(is_cmyk ? size_t{4} * file.output_width : 0);
  auto* next = static_cast<uint8_t*>(image.data());
  for (; file.output_scanline < file.output_height; next += file.output_width * kImageChannels) {
    uint8_t* row = is_cmyk ? inks.data() : next;
    jpeg_read_scanlines(&file, &row, 1);
    // Inks are stored inverted, as the light that each lets through.
    for (size_t x = 0; x < inks.size() / 4; ++x) {
      for (size_t c = 0; c < kImageChannels; ++c)
        next[x * kImageChannels + c] = (inks[4 * x + c] * inks[4 * x + 3] + 127) / 255;
    }
  }
  return image;
}

}  // namespace

std::optional<Tensor> decode_jpeg(std::string_view bytes, int64_t most_pixels) {
  jpeg_error_mgr errors{};
  jpeg_progress_mgr progress{};
  progress.progress_monitor = limit_scans;
  jpeg_decompress_struct file{};
  file.err = jpeg_std_error(&errors);
  const std::unique_ptr<jpeg_decompress_struct, decltype(&jpeg_destroy_decompress)> cleanup(
      &file, jpeg_destroy_decompress);
  try {
    jpeg_create_decompress(&file);
    file.progress = &progress;
    jpeg_mem_src(&file, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
    return read_pixels(file, most_pixels);
  } catch (const Damaged&) {
    return std::nullopt;
  }
}

}  // namespace headrace::ops

// In place of libjpeg's own, which prints, exits, and cannot be linked into a shared library.
// libtiff calls this too, and then sets an `error_exit` of its own.
extern "C" jpeg_error_mgr* jpeg_std_error(jpeg_error_mgr* err) {
  *err = {};
  err->error_exit = [](j_common_ptr file) {
    if (file->err->msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
    throw headrace::ops::Damaged();
  };
  err->emit_message = [](j_common_ptr file, int /*level*/) {
    if (file->err->msg_code == JWRN_JPEG_EOF) file->err->error_exit(file);
  };
  err->format_message = [](j_common_ptr /*file*/, char* message) { *message = '\0'; };
  err->reset_error_mgr = [](j_common_ptr /*file*/) {};
  return err;
}
