#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <optional>
#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <vector>

#include "base/os/file.h"
#include "base/pages.h"
#include "onnx/external_files.h"
#include "onnx/file_skeleton.h"
#include "onnx/pending_reads.h"

namespace headrace::onnx {

/// One protobuf message. protozero trusts its caller about wire types; this checks them.
class WireMessage {
 public:
  explicit WireMessage(std::string_view bytes) : reader_(bytes.data(), bytes.size()) {}

  bool next() { return reader_.next(); }
  uint32_t field() const { return reader_.tag(); }
  void skip() { reader_.skip(); }
  /// How many bytes have not been read.
  size_t remaining() const { return reader_.length(); }

  int64_t integer() {
    require(protozero::pbf_wire_type::varint);
    return reader_.get_int64();
  }

  std::string_view bytes() {
    require(protozero::pbf_wire_type::length_delimited);
    const protozero::data_view view = reader_.get_view();
    return {view.data(), view.size()};
  }

  template <class Real>
  Real real() {
    if constexpr (sizeof(Real) == sizeof(float)) {
      require(protozero::pbf_wire_type::fixed32);
      return reader_.get_float();
    } else {
      require(protozero::pbf_wire_type::fixed64);
      return reader_.get_double();
    }
  }

  /// Appends one occurrence of a repeated field, which writers may or may not pack.
  template <class T>
  void append_to(std::vector<T>& values) {
    const bool packed = reader_.wire_type() == protozero::pbf_wire_type::length_delimited;
    if constexpr (std::is_integral_v<T>) {
      if (!packed) return values.push_back(integer());
      for (const int64_t value : reader_.get_packed_int64()) values.push_back(value);
    } else {
      if (!packed) return values.push_back(real<T>());
      const std::string_view raw = bytes();
      if (raw.size() % sizeof(T) != 0) throw protozero::invalid_length_exception();
      if (raw.empty()) return;
      values.resize(values.size() + raw.size() / sizeof(T));
      std::memcpy(&values[values.size() - raw.size() / sizeof(T)], raw.data(), raw.size());
    }
  }

 private:
  static_assert(std::endian::native == std::endian::little, "ONNX data is little-endian");

  void require(protozero::pbf_wire_type type) const {
    if (reader_.wire_type() != type) throw protozero::unknown_pbf_wire_type_exception();
  }

  protozero::pbf_reader reader_;
};

/// A string or message field that occurs at most once; empty if it is absent.
inline std::string_view bytes_field(std::string_view bytes, uint32_t field) {
  std::string_view found;
  for (WireMessage message(bytes); message.next();) {
    if (message.field() == field) {
      found = message.bytes();
    } else {
      message.skip();
    }
  }
  return found;
}

/// An integer field that occurs at most once; 0 if it is absent.
inline int64_t integer_field(std::string_view bytes, uint32_t field) {
  int64_t found = 0;
  for (WireMessage message(bytes); message.next();) {
    if (message.field() == field) {
      found = message.integer();
    } else {
      message.skip();
    }
  }
  return found;
}

/// Where the bytes being parsed come from.
struct ModelSource {
  std::string_view bytes;
  FileSkeleton* skeleton = nullptr;  ///< That holds `bytes`, if they come from a file.
  std::optional<DataFolder> folder = std::nullopt;
  std::function<bool(const std::string&)> is_supplied = nullptr;  ///< As in `ExternalData`.
  mutable PageCutter pages = {};                                  ///< Where its tensors go.
  mutable PendingReads reads = PendingReads();

  /// Throws unless all that was read belongs to one version of the model.
  void require_unchanged() const {
    reads.require_unchanged();
    if (skeleton == nullptr) return;
    const os::File& file = *skeleton->file();
    file.require_unchanged();
    // The external data might be that of a model which has since taken this one's name.
    if (reads.has_opened_files()) os::require_version(file.path(), file.version());
  }
};

}  // namespace headrace::onnx
