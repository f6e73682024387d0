#include "support/deflate.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <climits>
#include <new>

#include "support/failure.h"

namespace headrace::server {
namespace {

// zlib takes the wrapping as a part of the window's size.
constexpr int kZlib = MAX_WBITS, kGzip = MAX_WBITS + 16, kEither = MAX_WBITS + 32;

/// Feeds `input` to inflate or deflate, and appends what comes out until that passes `most`.
int pump(z_stream& stream, int (*step)(z_stream*, int), int flush, std::string_view& input,
         std::string& output, size_t most) {
  std::array<char, 64 << 10> block;
  int status = Z_OK;
  do {
    const size_t offered = std::min<size_t>(input.size(), UINT_MAX);
    stream.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(block.data());
    stream.avail_out = block.size();
    status = step(&stream, flush);
    input.remove_prefix(offered - stream.avail_in);
    output.append(block.data(), block.size() - stream.avail_out);
  } while (status == Z_OK && output.size() <= most && (stream.avail_out == 0 || !input.empty()));
  return status;
}

}  // namespace

std::string deflated(const Payload& plain, Wrapping wrapping) {
  constexpr int kMemoryLevel = 8;
  z_stream stream{};
  // Many clients accept gzip without being asked to, so it has to be cheap.
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, wrapping == Wrapping::gzip ? kGzip : kZlib,
                   kMemoryLevel, Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ending(&stream, deflateEnd);
  std::string packed;
  std::string_view rest;
  for (const Bytes& piece : plain) {
    rest = piece.view;
    pump(stream, deflate, Z_NO_FLUSH, rest, packed, SIZE_MAX);
  }
  pump(stream, deflate, Z_FINISH, rest, packed, SIZE_MAX);
  return packed;
}

std::string inflated(std::string_view packed, size_t most_bytes, std::string_view limit_flag) {
  z_stream stream{};
  if (inflateInit2(&stream, kEither) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ending(&stream, inflateEnd);
  std::string plain;
  const int status = pump(stream, inflate, Z_NO_FLUSH, packed, plain, most_bytes);
  if (plain.size() > most_bytes) {
    refuse(Status::too_large, "the request decompresses to over {} bytes; {} raises that",
           most_bytes, limit_flag);
  }
  if (status != Z_STREAM_END || !packed.empty()) {
    reject("the request cannot be decompressed: {}", stream.msg != nullptr ? stream.msg
                                                     : packed.empty()      ? "it is cut short"
                                                                      : "bytes follow its end");
  }
  return plain;
}

}  // namespace headrace::server
