// The numbers are the field numbers of onnx.proto.
#include "onnx/file_skeleton.h"

#include <algorithm>
#include <array>
#include <protozero/pbf_reader.hpp>

#include "base/fail.h"
#include "base/limits.h"

namespace headrace::onnx {
namespace {

/// A shorter message is read whole.
constexpr size_t kShortestSearched = size_t{4} << 10;
// Reads grow while they meet no hole. What they take of one is wasted.
constexpr size_t kLeastReadAhead = 256;
constexpr size_t kMostReadAhead = size_t{64} << 10;
constexpr uint32_t kRawData = 9;

struct Nesting {
  MessageType outer;
  uint32_t field;
  MessageType inner;
};

constexpr auto kNestings = std::to_array<Nesting>({
    {MessageType::model, 7, MessageType::graph},
    {MessageType::model, 25, MessageType::function},
    {MessageType::function, 7, MessageType::node},
    {MessageType::function, 11, MessageType::attribute},
    {MessageType::graph, 1, MessageType::node},
    {MessageType::graph, 5, MessageType::tensor},
    {MessageType::graph, 15, MessageType::sparse_tensor},
    {MessageType::node, 5, MessageType::attribute},
    {MessageType::attribute, 5, MessageType::tensor},
    {MessageType::attribute, 6, MessageType::graph},
    {MessageType::attribute, 22, MessageType::sparse_tensor},
    {MessageType::sparse_tensor, 1, MessageType::tensor},
    {MessageType::sparse_tensor, 2, MessageType::tensor},
});

}  // namespace

std::optional<MessageType> nested_type(MessageType outer, uint32_t field) {
  const auto* nesting = std::ranges::find_if(
      kNestings, [&](const Nesting& row) { return row.outer == outer && row.field == field; });
  if (nesting == kNestings.end()) return std::nullopt;
  return nesting->inner;
}

FileSkeleton::FileSkeleton(const std::filesystem::path& path)
    : file_(std::make_shared<os::File>(path)), pages_(os::map_sparse_pages(file_->size())) {
  if (pages_.size() != file_->size()) {
    fail(ErrorKind::out_of_memory, "there is not enough memory to read '{}'", path.string());
  }
}

FileSkeleton::~FileSkeleton() { os::unmap_pages(pages_); }

void FileSkeleton::read_to(size_t end) {
  if (end <= position_) return;
  read_ahead_ = std::clamp(2 * read_ahead_, kLeastReadAhead, kMostReadAhead);
  end = std::min(end + read_ahead_, pages_.size());
  file_->read(position_, pages_.subspan(position_, end - position_));
  position_ = end;
}

void FileSkeleton::read_message(std::string_view message, MessageType type, int depth) {
  // A subgraph lies three messages below its graph. The census refuses what is deeper.
  constexpr int kDeepest = 3 * limits::kDeepestNesting + 8;
  // A tag, and then a number or a length.
  constexpr size_t kLongestHeader = size_t{2} * protozero::max_varint_length;
  const size_t end = message.data() + message.size() - bytes().data();
  if (message.size() < kShortestSearched || depth > kDeepest) return read_to(end);

  for (protozero::pbf_reader reader(message.data(), message.size()); reader.length() > 0;) {
    read_to(end - reader.length() + kLongestHeader);
    reader.next();
    if (reader.wire_type() != protozero::pbf_wire_type::length_delimited) {
      reader.skip();
      continue;
    }
    const uint32_t field = reader.tag();
    const protozero::data_view contents = reader.get_view();
    const size_t field_end = end - reader.length();
    if (const std::optional<MessageType> inner = nested_type(type, field)) {
      read_message({contents.data(), contents.size()}, *inner, depth + 1);
    } else if (type == MessageType::tensor && field == kRawData) {
      position_ = std::max(position_, field_end);
      read_ahead_ = 0;
    } else {
      read_to(field_end);
    }
  }
}

}  // namespace headrace::onnx
