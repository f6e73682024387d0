// The numbers are the field numbers of onnx.proto.
#include "onnx/save.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <protozero/pbf_writer.hpp>
#include <utility>

#include "base/fail.h"
#include "base/os/error.h"
#include "base/os/process.h"
#include "onnx/census.h"
#include "onnx/ort_format.h"
#include "onnx/tensor_proto.h"

namespace headrace::onnx {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kExternalData = 13, kDataLocation = 14, kName = 8;

/// A file that is written under another name, and takes its own only once it is whole.
class Draft {
 public:
  explicit Draft(fs::path target)
      : target_(std::move(target)),
        path_(text("{}.{}.part", target_.string(), os::thread_id())),
        file_(path_, std::ios::binary) {
    require(file_.good());
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    file_.close();
    std::error_code already_renamed;
    fs::remove(path_, already_renamed);
  }

  uint64_t size() const { return size_; }

  void append(std::string_view bytes) {
    require((file_ << bytes).flush().good());
    size_ += bytes.size();
  }

  void commit() {
    file_.close();  // Windows neither renames nor removes an open stream's file.
    std::error_code error;
    fs::rename(path_, target_, error);
    if (error) give_up(error.message());
  }

 private:
  void require(bool succeeded) const {
    if (!succeeded) give_up(os::last_error());
  }

  [[noreturn]] void give_up(const std::string& reason) const {
    fail(ErrorKind::no_such_file, "cannot write '{}': {}", target_.string(), reason);
  }

  fs::path target_;
  fs::path path_;
  std::ofstream file_;
  uint64_t size_ = 0;
};

/// Joins the files of a model's external data into one, and points its tensors there.
class DataGatherer {
 public:
  DataGatherer(const std::optional<DataFolder>& folder, fs::path target, fs::path data_file)
      : folder_(folder),
        target_(std::move(target)),
        data_file_(std::move(data_file)),
        data_path_(target_.parent_path() / data_file_) {}

  /// Unset if the message has no external data, and so stays as it is.
  std::optional<std::string> rewrite(std::string_view bytes, MessageType type) {
    if (type == MessageType::tensor) return rewrite_tensor(bytes);
    std::string result;
    size_t copied = 0;
    for (WireMessage message(bytes); message.remaining() > 0;) {
      const size_t start = bytes.size() - message.remaining();
      message.next();
      const uint32_t field = message.field();
      const std::optional<MessageType> inner = nested_type(type, field);
      if (!inner) {
        message.skip();
      } else if (const auto rewritten = rewrite(message.bytes(), *inner)) {
        result += bytes.substr(copied, start - copied);
        protozero::pbf_writer(result).add_message(field, *rewritten);
        copied = bytes.size() - message.remaining();
      }
    }
    if (copied == 0) return std::nullopt;
    return result.append(bytes.substr(copied));
  }

  void commit() {
    if (data_) data_->commit();
  }

 private:
  /// Where a file's bytes lie in the joined one.
  struct Extent {
    uint64_t start;
    uint64_t size;
  };

  std::optional<std::string> rewrite_tensor(std::string_view bytes) {
    if (integer_field(bytes, kDataLocation) != 1) return std::nullopt;
    std::string result;
    std::map<std::string_view, std::string> entries;
    for (WireMessage message(bytes); message.remaining() > 0;) {
      const size_t start = bytes.size() - message.remaining();
      message.next();
      if (message.field() == kExternalData) {
        const std::string_view entry = message.bytes();
        entries[bytes_field(entry, 1)] = bytes_field(entry, 2);
      } else {
        message.skip();
        result += bytes.substr(start, bytes.size() - message.remaining() - start);
      }
    }

    const std::string_view name = bytes_field(bytes, kName);
    if (!folder_)
      fail(ErrorKind::invalid_argument, "tensor '{}' has external data, but no folder", name);
    const Extent file = gather(folder_->locate(name, entries["location"]));
    const uint64_t offset =
        std::min<uint64_t>(file.size, std::strtoull(entries["offset"].c_str(), nullptr, 10));
    entries["location"] = data_file_.string();
    entries["offset"] = std::to_string(file.start + offset);
    // Without a length, some readers take the rest of the file.
    entries.try_emplace("length", std::to_string(packed_size_of(bytes)));
    entries.erase("checksum");
    protozero::pbf_writer tensor(result);
    for (const auto& [key, value] : entries) {
      protozero::pbf_writer entry(tensor, kExternalData);
      entry.add_string(1, key.data(), key.size());
      entry.add_string(2, value);
    }
    return result;
  }

  Extent gather(const fs::path& source) {
    if (const auto known = gathered_.find(source); known != gathered_.end()) return known->second;
    for (const fs::path& written : {target_, data_path_}) {
      std::error_code missing;
      if (!fs::equivalent(source, written, missing)) continue;
      fail(ErrorKind::invalid_argument,
           "saving would overwrite '{}', which holds the model's own data; choose another name",
           written.string());
    }
    if (data_file_ != data_file_.filename() || data_file_ == target_.filename()) {
      fail(ErrorKind::invalid_argument, "'{}' does not name another file beside '{}'",
           data_file_.string(), target_.string());
    }
    if (!data_) data_.emplace(data_path_);

    constexpr size_t kPage = 4096;  // Readers that map the file want the alignment kept.
    constexpr size_t kChunk = size_t{1} << 20;
    data_->append(std::string((kPage - data_->size() % kPage) % kPage, '\0'));
    const os::File file(source);
    const Extent extent{data_->size(), file.size()};
    std::string chunk;
    for (uint64_t offset = 0; offset < file.size(); offset += kChunk) {
      chunk.resize(std::min<uint64_t>(kChunk, file.size() - offset));
      file.read(offset, std::as_writable_bytes(std::span(chunk)));
      data_->append(chunk);
    }
    file.require_unchanged();
    return gathered_[source] = extent;
  }

  const std::optional<DataFolder>& folder_;
  fs::path target_;
  fs::path data_file_;
  fs::path data_path_;
  std::optional<Draft> data_;
  std::map<fs::path, Extent> gathered_;
};

}  // namespace

void save(std::string_view model, const std::optional<DataFolder>& folder, const fs::path& target,
          const fs::path& data_file) {
  const std::string converted = is_ort_format(model) ? ort_format_to_onnx(model) : "";
  if (!converted.empty()) model = converted;
  Draft draft(target);
  DataGatherer data(folder, target, data_file);
  try {
    take_census(model);  // It bounds the depth.
    const std::optional<std::string> rewritten = data.rewrite(model, MessageType::model);
    draft.append(rewritten ? *rewritten : model);
  } catch (const protozero::exception&) {
    fail(ErrorKind::not_onnx, "what was to be saved as '{}' is not an ONNX model", target.string());
  }
  data.commit();
  draft.commit();
}

}  // namespace headrace::onnx
