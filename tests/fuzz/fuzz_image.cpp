// The input is an image file, as ImageDecoder gets from a request.
#include "fuzzing.h"
#include "headrace/error.h"
#include "ops/image_files.h"

namespace headrace::fuzzing {

void fuzz(std::string_view input) {
  try {
    ops::decode_image(input);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::internal) report(error.what());
  }
}

}  // namespace headrace::fuzzing
