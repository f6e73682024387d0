#include "onnx/pending_reads.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/pages.h"

namespace headrace::onnx {

std::shared_ptr<os::File> PendingReads::open(const std::filesystem::path& path) {
  if (opened_ && path == opened_->path()) return opened_;
  finish();
  if (opened_) opened_->require_unchanged();
  opened_ = std::make_shared<os::File>(path);
  versions_.try_emplace(path, opened_->version());
  return opened_;
}

void PendingReads::require_unchanged() const {
  if (opened_) opened_->require_unchanged();
  for (const auto& [path, version] : versions_) os::require_version(path, version);
}

void PendingReads::add(std::shared_ptr<const os::File> file, uint64_t offset, Tensor target) {
  if (pool_ == nullptr || target.byte_count() < kHugePage / 8) {
    file->read(offset, {static_cast<std::byte*>(target.data()), target.byte_count()});
    return;
  }
  reads_.push_back({std::move(file), offset, std::move(target)});
}

void PendingReads::finish() {
  struct FileRead {
    const os::File* file;
    uint64_t offset;
    std::span<std::byte> target;
  };
  const std::vector<Read> reads = std::exchange(reads_, {});
  std::vector<FileRead> pieces;
  for (const auto& [file, offset, target] : reads) {
    // Pieces end where huge pages do, so that two threads do not clear the same one.
    for (size_t done = 0, size = 0; done < target.byte_count(); done += size) {
      std::byte* start = static_cast<std::byte*>(target.data()) + done;
      size = std::min(target.byte_count() - done,
                      kHugePage - reinterpret_cast<uintptr_t>(start) % kHugePage);
      pieces.push_back({file.get(), offset + done, {start, size}});
    }
  }
  if (pieces.empty()) return;
  pool_->for_each(std::ssize(pieces), [&](int64_t i, int /*thread*/) {
    pieces[i].file->read(pieces[i].offset, pieces[i].target);
  });
}

}  // namespace headrace::onnx
