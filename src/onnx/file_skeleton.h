#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "base/os/file.h"
#include "base/os/memory.h"

namespace headrace::onnx {

/// The messages of onnx.proto that may hold a tensor's raw data, at any depth.
enum class MessageType : uint8_t { model, function, graph, node, attribute, sparse_tensor, tensor };

/// The type of a field of `outer`, if it is one of those messages.
std::optional<MessageType> nested_type(MessageType outer, uint32_t field);

/// A private copy of a protobuf file, with holes where its tensors' raw data lies. The holes take
/// no memory, and what belongs in them is read from the file straight into the tensors.
class FileSkeleton {
 public:
  /// Opens the file, and reads none of it.
  explicit FileSkeleton(const std::filesystem::path& path);
  FileSkeleton(const FileSkeleton&) = delete;
  FileSkeleton& operator=(const FileSkeleton&) = delete;
  ~FileSkeleton();

  const std::shared_ptr<const os::File>& file() const { return file_; }

  /// As long as the file, with every byte at its own offset.
  std::string_view bytes() const {
    return {reinterpret_cast<const char*>(pages_.data()), pages_.size()};
  }

  /// Reads on up to `end`, which may lie past the file's.
  void read_to(size_t end);
  /// Reads the rest of a file that is one message of `type`. Throws as protozero does.
  void complete(MessageType type) { read_message(bytes(), type, 0); }

 private:
  void read_message(std::string_view message, MessageType type, int depth);

  std::shared_ptr<const os::File> file_;
  os::Pages pages_;
  size_t position_ = 0;  ///< All before it has been read, or left as a hole.
  size_t read_ahead_ = 0;
};

}  // namespace headrace::onnx
