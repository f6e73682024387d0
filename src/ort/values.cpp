// Tensors, strings, sequences and maps.
#include <algorithm>
#include <array>

#include "api.h"

namespace headrace::ort {
namespace {

/// Of an element, as C callers store it.
size_t bits_of(DType dtype) {
  if (dtype == DType::i2 || dtype == DType::u2) return 2;
  if (dtype == DType::i4 || dtype == DType::u4 || dtype == DType::f4e2m1) return 4;
  return 8 * size_of(dtype);
}

size_t count_of(const std::vector<int64_t>& shape) {
  char any = 0;  // The constructor checks the shape, and touches no element.
  return Tensor(DType::u8, shape, &any).element_count();
}

size_t stored_bytes(DType dtype, const std::vector<int64_t>& shape) {
  return (count_of(shape) * bits_of(dtype) + 7) / 8;
}

Tensor packed(const Tensor& value) {
  if (!is_packed(value.dtype())) return value;
  const size_t bits = bits_of(value.dtype());
  const unsigned mask = (1U << bits) - 1;
  const Tensor bytes(DType::u8, {static_cast<int64_t>(stored_bytes(value.dtype(), value.shape()))});
  std::ranges::fill(bytes.elements<uint8_t>(), 0);
  const Tensor host = copy_to(value, Device::cpu());
  for (size_t at = 0; const uint8_t element : host.elements<uint8_t>()) {
    bytes.elements<uint8_t>()[at / 8] |= (element & mask) << (at % 8);
    at += bits;
  }
  return value.device() == Device::cpu() ? bytes : copy_to(bytes, value.device());
}

OrtValue* value_in(DType dtype, const std::vector<int64_t>& shape, const Tensor& bytes,
                   const OrtMemoryInfo& memory) {
  const size_t needed = stored_bytes(dtype, shape);
  if (bytes.byte_count() < needed) {
    refuse("the tensor needs " + std::to_string(needed) + " bytes, but its buffer has " +
           std::to_string(bytes.byte_count()));
  }
  const DType stored_type = is_packed(dtype) ? DType::u8 : dtype;
  const auto stored_shape = is_packed(dtype) ? std::vector{static_cast<int64_t>(needed)} : shape;
  const Tensor storage(stored_type, stored_shape, bytes.data(), bytes.device(),
                       std::make_shared<Tensor>(bytes));
  return new OrtValue(dtype, shape, storage, memory);
}

std::vector<int64_t> shape_of(const int64_t* sizes, size_t rank) {
  const auto given = list(sizes, rank);
  return {given.begin(), given.end()};
}

const Tensor& array_of(const OrtValue& value) {
  if (!is_array(value.dtype)) refuse("the value is a " + to_string(value.dtype) + ", not a tensor");
  return value.storage;
}

std::span<std::string> strings_of(const OrtValue& value) {
  if (value.dtype != DType::string)
    refuse("the value holds " + to_string(value.dtype) + ", not strings");
  return value.storage.elements<std::string>();
}

std::string& string_at(const OrtValue& value, size_t index) {
  const auto strings = strings_of(value);
  return item_at(strings, index);
}

Tensor borrowed(void* data, size_t bytes, int type, Device device, std::shared_ptr<void> owner) {
  if (to_dtype(type) == DType::string) refuse("strings cannot lie in the caller's memory");
  // Callers that do not care pass the largest size there is.
  const auto size = static_cast<int64_t>(std::min(data == nullptr ? 0 : bytes, size_t{1} << 48));
  return {DType::u8, {size}, data, device, std::move(owner)};
}

}  // namespace

bool is_packed(DType dtype) { return is_plain(dtype) && bits_of(dtype) < 8; }

}  // namespace headrace::ort

using namespace headrace;

OrtValue::OrtValue(const Tensor& value)
    : OrtValue(value.dtype(), value.shape(), ort::packed(value),
               OrtMemoryInfo::of(value.device())) {}

OrtValue::OrtValue(DType type, std::vector<int64_t> sizes, Tensor bytes, OrtMemoryInfo place)
    : dtype(type), shape(std::move(sizes)), storage(std::move(bytes)), memory(std::move(place)) {}

Tensor OrtValue::unpacked() const {
  if (!is_packed()) return storage;
  const Tensor bytes = copy_to(storage, Device::cpu());
  Tensor elements(dtype, shape);
  const size_t bits = ort::bits_of(dtype);
  const unsigned mask = (1U << bits) - 1;
  const unsigned sign_bit = dtype == DType::i4 || dtype == DType::i2 ? 1U << (bits - 1) : 0;
  for (size_t at = 0; uint8_t& element : elements.elements<uint8_t>()) {
    const unsigned field = (bytes.elements<uint8_t>()[at / 8] >> (at % 8)) & mask;
    element = (field ^ sign_bit) - sign_bit;  // Extends the sign.
    at += bits;
  }
  return elements;
}

namespace headrace::ort {

void api::CreateTensorAsOrtValue(OrtAllocator& allocator, const int64_t* sizes, size_t rank,
                                 int type, OrtValue*& out) {
  const DType dtype = to_dtype(type);
  const std::vector<int64_t> shape = shape_of(sizes, rank);
  if (dtype == DType::string) {
    out = new OrtValue(Tensor(dtype, shape));
  } else {
    const Tensor bytes = allocate_bytes(allocator, stored_bytes(dtype, shape));
    out = value_in(dtype, shape, bytes, *allocator.info(&allocator));
  }
}

void api::CreateTensorWithDataAsOrtValue(const OrtMemoryInfo& memory, void* data, size_t bytes,
                                         const int64_t* sizes, size_t rank, int type,
                                         OrtValue*& out) {
  out = value_in(to_dtype(type), shape_of(sizes, rank),
                 borrowed(data, bytes, type, memory.device(), nullptr), memory);
}

void api::CreateTensorWithDataAndDeleterAsOrtValue(OrtAllocator& deleter, void* data, size_t bytes,
                                                   const int64_t* sizes, size_t rank, int type,
                                                   OrtValue*& out) {
  const OrtMemoryInfo& memory = required(deleter.info(&deleter), "the deleter's memory info");
  // The data stays the caller's if this fails.
  const std::shared_ptr<bool> is_ours(new bool(false), [&deleter, data](const bool* flag) {
    if (*std::unique_ptr<const bool>(flag)) deleter.free(&deleter, data);
  });
  out = value_in(to_dtype(type), shape_of(sizes, rank),
                 borrowed(data, bytes, type, memory.device(), is_ours), memory);
  *is_ours = true;
}

void api::IsTensor(const OrtValue& value, int& out) { out = is_array(value.dtype) ? 1 : 0; }
void api::IsSparseTensor(const OrtValue& /*value*/, int& out) { out = 0; }
void api::HasValue(const OrtValue& value, int& out) { out = value.dtype != DType::none ? 1 : 0; }

void api::GetTensorMutableData(OrtValue& value, void*& out) { out = array_of(value).data(); }
void api::GetTensorData(const OrtValue& value, const void*& out) { out = array_of(value).data(); }
void api::GetTensorMemoryInfo(const OrtValue& value, const OrtMemoryInfo*& out) {
  out = &value.memory;
}

void api::GetTensorSizeInBytes(const OrtValue& value, size_t& out) {
  if (!is_plain(value.dtype)) refuse("a " + to_string(value.dtype) + " has no size in bytes");
  out = value.storage.byte_count();
}

void api::TensorAt(OrtValue& value, const int64_t* position, size_t rank, void*& out) {
  if (!is_plain(value.dtype) || value.is_packed())
    refuse("an element of type " + to_string(value.dtype) + " has no address");
  if (rank != value.shape.size()) refuse("the position must have an index for each axis");
  int64_t offset = 0;
  for (size_t axis = 0; const int64_t index : list(position, rank)) {
    if (index < 0 || index >= value.shape[axis])
      refuse("index " + std::to_string(index) + " is outside axis " + std::to_string(axis));
    offset = offset * value.shape[axis] + index;
    ++axis;
  }
  out = static_cast<std::byte*>(value.storage.data()) + offset * size_of(value.dtype);
}

void api::CopyTensors(const OrtEnv* /*env*/, const OrtValue* const* sources,
                      OrtValue* const* targets, OrtSyncStream* /*stream*/, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    copy(required(list(sources, count)[i], "a source").storage,
         required(list(targets, count)[i], "a target").storage);
  }
}

void api::FillStringTensor(OrtValue& value, const char* const* words, size_t count) {
  const auto strings = strings_of(value);
  if (count != strings.size())
    refuse("the tensor has " + std::to_string(strings.size()) + " strings, not " +
           std::to_string(count));
  for (size_t i = 0; i < count; ++i) strings[i] = &required(list(words, count)[i], "a string");
}

void api::FillStringTensorElement(OrtValue& value, Text word, size_t index) {
  string_at(value, index) = word.chars;
}

void api::GetResizedStringTensorElementBuffer(OrtValue& value, size_t index, size_t length,
                                              char*& out) {
  string_at(value, index).resize(length);
  out = string_at(value, index).data();
}

void api::GetStringTensorDataLength(const OrtValue& value, size_t& out) {
  out = 0;
  for (const std::string& word : strings_of(value)) out += word.size();
}

void api::GetStringTensorContent(const OrtValue& value, void* buffer, size_t room, size_t* offsets,
                                 size_t count) {
  size_t needed = 0;
  GetStringTensorDataLength(value, needed);
  if (count != strings_of(value).size())
    refuse("there must be room for one offset for each string");
  if (room < needed) refuse("the strings need a buffer of " + std::to_string(needed) + " bytes");
  const auto chars = list(static_cast<char*>(buffer), needed);
  size_t used = 0;
  for (auto offset = list(offsets, count).begin(); const std::string& word : strings_of(value)) {
    *offset++ = used;
    std::ranges::copy(word, chars.subspan(used).begin());
    used += word.size();
  }
}

void api::GetStringTensorElementLength(const OrtValue& value, size_t index, size_t& out) {
  out = string_at(value, index).size();
}

void api::GetStringTensorElement(const OrtValue& value, size_t room, size_t index, void* buffer) {
  const std::string& word = string_at(value, index);
  if (room < word.size()) refuse("the string needs " + std::to_string(word.size()) + " bytes");
  std::ranges::copy(word, list(static_cast<char*>(buffer), word.size()).begin());
}

void api::GetValueCount(const OrtValue& value, size_t& out) {
  out = value.dtype == DType::map ? 2 : value.storage.items().size();
}

void api::GetValue(const OrtValue& value, int index, OrtAllocator* /*allocator*/, OrtValue*& out) {
  const Tensor& whole = value.storage;
  if (value.dtype == DType::map) {
    const std::array halves{whole.keys(), whole.values()};
    out = new OrtValue(copy_to(item_at(halves, index), Device::cpu()));
  } else {
    const auto items = whole.items();
    out = new OrtValue(copy_to(item_at(items, index), Device::cpu()));
  }
}

void api::CreateValue(const OrtValue* const* parts, size_t count, int kind, OrtValue*& out) {
  std::vector<Tensor> copies;  // The caller may free the parts at once.
  for (const OrtValue* part : list(parts, count)) {
    const Tensor tensor = required(part, "a part").unpacked();
    if (kind == kSequence && !copies.empty() && tensor.dtype() != copies.front().dtype())
      refuse("the items of a sequence must be of one type");
    copies.push_back(copy_to(tensor, Device::cpu()));
  }
  if (kind != kSequence && (kind != kMap || count != 2))
    refuse("a value is made of the items of a sequence, or of the keys and values of a map");
  out = new OrtValue(kind == kMap ? Tensor::map(copies[0], copies[1]) : Tensor::sequence(copies));
}

}  // namespace headrace::ort
