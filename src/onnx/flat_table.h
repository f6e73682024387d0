// Reads FlatBuffers that nobody has vouched for. Damage throws `ErrorKind::not_onnx`.
#pragma once

#include <algorithm>
#include <climits>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>
#include <vector>

#include "base/fail.h"

namespace headrace::onnx {

/// Any number of offsets may lead to one object, so a small file can stand for a huge tree. Each
/// read is therefore charged to a budget.
class FlatBuffer {
 public:
  explicit FlatBuffer(std::string_view bytes)
      : bytes_(bytes), budget_(std::min<uint64_t>(kGrowth * bytes.size() + kSlack, INT_MAX)) {}

  std::string_view slice(uint64_t position, uint64_t size) {
    if (position > bytes_.size() || size > bytes_.size() - position)
      fail(ErrorKind::not_onnx, "it is cut short or damaged");
    if (size > budget_) fail(ErrorKind::not_onnx, "it unfolds to far more than its own size");
    budget_ -= size;
    return bytes_.substr(position, size);
  }

  template <class T>
  T read(uint64_t position) {
    T value;
    const std::string_view raw = slice(position, sizeof(T));
    std::memcpy(&value, raw.data(), raw.size());
    return value;
  }

  uint64_t follow(uint64_t position) { return position + read<uint32_t>(position); }

  /// The bytes of a string, or of a vector whose elements have this size.
  std::string_view vector_at(uint64_t position, size_t element_size = 1) {
    return slice(position + sizeof(uint32_t), read<uint32_t>(position) * element_size);
  }

 private:
  static constexpr uint64_t kGrowth = 16, kSlack = 1 << 20;

  std::string_view bytes_;
  uint64_t budget_;
};

/// A field is known by its index in the schema. One that is absent reads as zero or empty.
class FlatTable {
 public:
  static FlatTable root(FlatBuffer& buffer) { return {buffer, buffer.follow(0)}; }

  template <class T>
  T scalar(int field, T fallback = 0) const {
    const auto position = locate(field);
    return position ? buffer_->read<T>(*position) : fallback;
  }

  /// Of a string, or of a vector of scalars.
  std::string_view bytes(int field, size_t element_size = 1) const {
    const auto position = locate(field);
    return position ? buffer_->vector_at(buffer_->follow(*position), element_size) : "";
  }

  template <class T>
  std::vector<T> scalars(int field) const {
    const std::string_view raw = bytes(field, sizeof(T));
    std::vector<T> values(raw.size() / sizeof(T));
    std::ranges::copy(raw, reinterpret_cast<char*>(values.data()));
    return values;
  }

  std::optional<FlatTable> table(int field) const {
    const auto position = locate(field);
    if (!position) return std::nullopt;
    return FlatTable(*buffer_, buffer_->follow(*position));
  }

  std::vector<FlatTable> tables(int field) const {
    std::vector<FlatTable> found;
    for (const uint64_t position : items(field)) found.push_back({*buffer_, position});
    return found;
  }

  std::vector<std::string_view> strings(int field) const {
    std::vector<std::string_view> found;
    for (const uint64_t position : items(field)) found.push_back(buffer_->vector_at(position));
    return found;
  }

 private:
  FlatTable(FlatBuffer& buffer, uint64_t position) : buffer_(&buffer), position_(position) {}

  std::optional<uint64_t> locate(int field) const {
    // The vtable holds its own size, the table's, and then each field's offset.
    const uint64_t vtable = position_ - buffer_->read<int32_t>(position_);
    const uint64_t entry = (2 + field) * sizeof(uint16_t);
    if (entry >= buffer_->read<uint16_t>(vtable)) return std::nullopt;
    const auto offset = buffer_->read<uint16_t>(vtable + entry);
    if (offset == 0) return std::nullopt;
    return position_ + offset;
  }

  /// Where the objects of a vector lie.
  std::vector<uint64_t> items(int field) const {
    const auto position = locate(field);
    if (!position) return {};
    const uint64_t start = buffer_->follow(*position);
    const uint64_t count = buffer_->read<uint32_t>(start);
    std::vector<uint64_t> positions;
    for (uint64_t i = 1; i <= count; ++i)
      positions.push_back(buffer_->follow(start + i * sizeof(uint32_t)));
    return positions;
  }

  FlatBuffer* buffer_;
  uint64_t position_;
};

}  // namespace headrace::onnx
