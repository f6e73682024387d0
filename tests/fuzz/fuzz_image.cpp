// The input is an image file, as ImageDecoder gets from a request.
#include "fuzzing.h"
#include "headrace/error.h"
#include "ops/vision/image_files.h"

namespace headrace::fuzzing {

void fuzz(std::string_view input) {
  // So few that any large allocation is a fault.
  constexpr int64_t kPixels = 1 << 18;
  try {
    ops::decode_image(input, kPixels);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::internal) report(error.what());
  }
}

}  // namespace headrace::fuzzing
