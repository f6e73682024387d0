#include "http/compression.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <climits>
#include <new>
#include <sstream>

namespace headrace::server {
namespace {

// zlib takes the kind of header as a part of the window's size.
constexpr int kZlibHeader = MAX_WBITS, kGzipHeader = MAX_WBITS + 16, kEitherHeader = MAX_WBITS + 32;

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

/// The better liked of gzip and deflate, unless the client likes identity more or neither at all.
std::string choose_encoding(std::string_view accepted) {
  std::string list = lower_case(accepted), best;
  std::erase(list, ' ');
  std::istringstream items(list);
  double best_weight = 0;
  for (std::string item; std::getline(items, item, ',');) {
    const size_t end = item.find(";q=");
    const std::string name = item.substr(0, end);
    const double weight =
        end == std::string::npos ? 1 : parse_number<double>(item.substr(end + 3)).value_or(0);
    if (weight > best_weight && (name == "gzip" || name == "deflate" || name == "identity")) {
      best = name;
      best_weight = weight;
    }
  }
  return best == "identity" ? "" : best;
}

}  // namespace

void decompress_body(HttpRequest& request, size_t most_bytes) {
  const std::string encoding = lower_case(request.header("content-encoding").value_or("identity"));
  if (encoding == "identity") return;
  if (encoding != "gzip" && encoding != "deflate") {
    reject("the Content-Encoding {} is not gzip or deflate", quote(encoding));
  }
  z_stream stream{};
  if (inflateInit2(&stream, kEitherHeader) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ending(&stream, inflateEnd);
  std::string plain;
  std::string_view packed = request.body;
  const int status = pump(stream, inflate, Z_NO_FLUSH, packed, plain, most_bytes);
  if (plain.size() > most_bytes) {
    refuse(Status::too_large,
           "the body decompresses to over {} bytes; --http-max-input-size raises that", most_bytes);
  }
  if (status != Z_STREAM_END || !packed.empty()) {
    reject("the body is not valid {}: {}", encoding,
           stream.msg != nullptr ? stream.msg
           : packed.empty()      ? "it is cut short"
                                 : "bytes follow its end");
  }
  request.body = std::move(plain);
}

void compress_body(const HttpRequest& request, HttpResponse& response) {
  const std::optional<std::string_view> accepted = request.header("accept-encoding");
  const std::string encoding = accepted ? choose_encoding(*accepted) : "";
  if (encoding.empty()) return;
  constexpr int kMemoryLevel = 8;
  z_stream stream{};
  // Many clients accept gzip without being asked to, so it has to be cheap.
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED,
                   encoding == "gzip" ? kGzipHeader : kZlibHeader, kMemoryLevel,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ending(&stream, deflateEnd);
  std::string packed;
  for (Bytes& piece : response.body)
    pump(stream, deflate, Z_NO_FLUSH, piece.view, packed, SIZE_MAX);
  std::string_view nothing;
  pump(stream, deflate, Z_FINISH, nothing, packed, SIZE_MAX);
  response.body = {Bytes::holding(std::move(packed))};
  response.more_headers += text("Content-Encoding: {}\r\n", encoding);
}

}  // namespace headrace::server
