#include "npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <fstream>
#include <optional>
#include <utility>

#include "base/os/error.h"
#include "encoding/utf8.h"
#include "reject.h"

namespace headrace::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
// NumPy itself stays within these.
constexpr size_t kMostAxes = 64, kLongestHeader = UINT16_MAX;

struct TypeCode {
  std::string_view code;
  DType dtype;
};

// NumPy has no code for bfloat16, and saves ml_dtypes' arrays of it as two opaque bytes.
constexpr auto kTypeCodes = std::to_array<TypeCode>({
    {"f2", DType::f16},
    {"f4", DType::f32},
    {"f8", DType::f64},
    {"V2", DType::bf16},
    {"i1", DType::i8},
    {"i2", DType::i16},
    {"i4", DType::i32},
    {"i8", DType::i64},
    {"u1", DType::u8},
    {"u2", DType::u16},
    {"u4", DType::u32},
    {"u8", DType::u64},
    {"b1", DType::boolean},
});

/// A header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
class Header {
 public:
  Header(std::string text, std::string description)
      : text_(std::move(text)), description_(std::move(description)) {
    std::erase(text_, ' ');
    std::ranges::replace(text_, '"', '\'');
  }

  /// For strings, the bytes of one character and the characters of one element.
  std::optional<std::pair<size_t, size_t>> string_layout() const {
    if (!after("descr").starts_with('\'')) return std::nullopt;
    const std::string_view descr = enclosed("descr", '\'', '\'');
    if (descr.size() < 3 || (descr[1] != 'S' && descr[1] != 'U')) return std::nullopt;
    uint32_t length = 0;
    if (std::from_chars(descr.begin() + 2, descr.end(), length).ptr != descr.end() || length == 0)
      damaged("descr");
    return std::pair<size_t, size_t>{descr[1] == 'U' ? 4 : 1, length};
  }

  DType dtype() const {
    if (after("descr").starts_with('[')) reject("{} holds records, not numbers", description_);
    const std::string_view descr = enclosed("descr", '\'', '\'');
    const std::string_view code =
        descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size()));
    const auto* found = std::ranges::find(kTypeCodes, code, &TypeCode::code);
    if (found == kTypeCodes.end()) {
      reject("{} holds elements of type '{}'; only real numbers, booleans and strings can be read",
             description_, descr);
    }
    return found->dtype;
  }

  bool is_big_endian() const { return after("descr").starts_with("'>"); }

  bool is_column_major() const {
    const std::string_view order = after("fortran_order");
    if (!order.starts_with("True") && !order.starts_with("False")) damaged("fortran_order");
    return order.starts_with("True");
  }

  std::vector<int64_t> shape() const {
    std::vector<int64_t> shape;
    for (std::string_view rest = enclosed("shape", '(', ')'); !rest.empty();) {
      int64_t size = -1;
      const char* end = std::from_chars(rest.data(), rest.data() + rest.size(), size).ptr;
      if (size < 0 || shape.size() == kMostAxes) damaged("shape");
      shape.push_back(size);
      rest.remove_prefix(end - rest.data());
      if (rest.starts_with('L')) rest.remove_prefix(1);  // As Python 2 wrote long integers.
      if (rest.starts_with(',')) rest.remove_prefix(1);
    }
    return shape;
  }

 private:
  [[noreturn]] void damaged(std::string_view key) const {
    reject("{} is damaged: its header has no valid '{}'", description_, key);
  }

  std::string_view after(std::string_view key) const {
    const std::string label = fmt::format("'{}':", key);
    const size_t start = text_.find(label);
    if (start == std::string::npos) damaged(key);
    return std::string_view(text_).substr(start + label.size());
  }

  std::string_view enclosed(std::string_view key, char open, char close) const {
    const std::string_view rest = after(key);
    const size_t end = rest.find(close, 1);
    if (!rest.starts_with(open) || end == std::string_view::npos) damaged(key);
    return rest.substr(1, end - 1);
  }

  std::string text_;
  std::string description_;
};

/// Counts in floating point, since a damaged shape may overflow any integer.
double byte_count(DType dtype, const std::vector<int64_t>& shape) {
  auto bytes = static_cast<double>(size_of(dtype));
  for (const int64_t size : shape) bytes = size == 0 ? 0 : bytes * static_cast<double>(size);
  return bytes;
}

void swap_bytes(const Tensor& tensor) {
  const size_t size = size_of(tensor.dtype());
  auto* const bytes = static_cast<std::byte*>(tensor.data());
  for (size_t at = 0; at < tensor.byte_count(); at += size) {
    std::reverse(bytes + at, bytes + at + size);
  }
}

Tensor to_row_major(const Tensor& column_major) {
  const std::vector<int64_t>& shape = column_major.shape();
  const size_t size = size_of(column_major.dtype());
  Tensor result(column_major.dtype(), shape);
  for (int64_t source = 0; source < result.element_count(); ++source) {
    int64_t target = 0, rest = source;
    for (const int64_t extent : shape) {
      target = target * extent + rest % extent;
      rest /= extent;
    }
    if (result.dtype() == DType::string) {
      result.elements<std::string>()[target] = column_major.elements<std::string>()[source];
      continue;
    }
    std::memcpy(static_cast<std::byte*>(result.data()) + target * size,
                static_cast<const std::byte*>(column_major.data()) + source * size, size);
  }
  return result;
}

/// Rows of bytes or of code points, padded with zeros, as UTF-8 strings.
Tensor to_strings(const Tensor& characters) {
  std::vector<int64_t> shape = characters.shape();
  const int64_t length = shape.back();
  shape.pop_back();
  Tensor strings(DType::string, shape);
  int64_t next = 0;
  for (std::string& word : strings.elements<std::string>()) {
    for (const int64_t end = next + length; next < end; ++next) {
      if (characters.dtype() == DType::u8) {
        word += characters.elements<char>()[next];
      } else {
        append_utf8(word, characters.elements<uint32_t>()[next]);
      }
    }
    word.erase(word.find_last_not_of('\0') + 1);
  }
  return strings;
}

}  // namespace

bool fits_npy(DType dtype) { return std::ranges::count(kTypeCodes, dtype, &TypeCode::dtype) > 0; }

Tensor read_npy(const NpySource& source) {
  uint64_t left = source.size;
  const auto take = [&](size_t count) {
    if (count > left) reject("{} is cut short within its header", source.description);
    std::string bytes(count, '\0');
    source.read_next(bytes.data(), count);
    left -= count;
    return bytes;
  };
  if (left < kMagic.size() || take(kMagic.size()) != kMagic) {
    reject("{} is not in NumPy's .npy format", source.description);
  }
  const size_t length_bytes = take(2).front() == 1 ? 2 : 4;  // By the format's major version.
  uint32_t length = 0;
  std::memcpy(&length, take(length_bytes).data(), length_bytes);
  if (length > kLongestHeader)
    reject("{} is damaged: its header claims {} bytes", source.description, length);
  const Header header(take(length), source.description);

  // Strings are read as characters along one more axis.
  const auto strings = header.string_layout();
  std::vector<int64_t> shape = header.shape();
  if (strings) shape.push_back(static_cast<int64_t>(strings->second));
  const DType character = strings && strings->first == 1 ? DType::u8 : DType::u32;
  const DType dtype = strings ? character : header.dtype();
  const double needed = byte_count(dtype, shape);
  if (needed != static_cast<double>(left)) {
    reject("{} has {} bytes of elements, but its header announces {:.0f}", source.description, left,
           needed);
  }
  Tensor tensor;
  try {
    tensor = Tensor(dtype, shape);
  } catch (const Error& error) {
    reject("{} cannot be read: {}", source.description, error.what());
  }
  source.read_next(tensor.data(), tensor.byte_count());
  if (header.is_big_endian()) swap_bytes(tensor);
  if (strings) tensor = to_strings(tensor);
  if (dtype == DType::boolean) {
    for (uint8_t& byte : tensor.elements<uint8_t>()) byte = byte != 0 ? 1 : 0;
  }
  return header.is_column_major() ? to_row_major(tensor) : tensor;
}

Tensor read_npy(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  const auto read_next = [&](void* target, size_t count) {
    if (!file.read(static_cast<char*>(target), static_cast<std::streamsize>(count))) {
      reject("cannot read '{}': {}", path.string(), os::last_error());
    }
  };
  return read_npy({fmt::format("'{}'", path.string()), file_size(path), read_next});
}

std::string npy_header(const Tensor& tensor) {
  std::string sizes;
  for (const int64_t size : tensor.shape()) sizes += fmt::format("{},", size);
  std::string text =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}), }}",
                  std::ranges::find(kTypeCodes, tensor.dtype(), &TypeCode::dtype)->code, sizes);
  // The format pads the header so that the elements are aligned.
  constexpr size_t kAlignment = 64, kPreamble = kMagic.size() + 4;
  text.append(kAlignment - 1 - (kPreamble + text.size()) % kAlignment, ' ').push_back('\n');
  const std::string version_and_length{1, 0, static_cast<char>(text.size()),
                                       static_cast<char>(text.size() >> 8)};
  return std::string(kMagic) + version_and_length + text;
}

bool write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  std::ofstream file(path, std::ios::binary);
  file << npy_header(tensor)
       << std::string_view(static_cast<const char*>(tensor.data()), tensor.byte_count());
  file.close();
  return file.good();
}

}  // namespace headrace::cli
