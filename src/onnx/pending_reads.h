#pragma once

#include <map>
#include <memory>
#include <vector>

#include "base/os/file.h"
#include "base/thread_pool.h"
#include "headrace/tensor.h"

namespace headrace::onnx {

/// Gathers the reads of large tensors, so that threads can share them.
class PendingReads {
 public:
  /// With no pool, the caller reads alone.
  explicit PendingReads(ThreadPool* pool = nullptr) : pool_(pool) {}

  /// Tensors that follow one another in a file share it, and only one such file is kept open.
  std::shared_ptr<os::File> open(const std::filesystem::path& path);

  /// Fills all of `target` from `offset` on, by the time that `finish` returns.
  void add(std::shared_ptr<const os::File> file, uint64_t offset, Tensor target);
  void finish();

  bool has_opened_files() const { return !versions_.empty(); }
  /// Throws if a file has been written or replaced since `open` first gave it.
  void require_unchanged() const;

 private:
  struct Read {
    std::shared_ptr<const os::File> file;
    uint64_t offset;
    Tensor target;
  };

  ThreadPool* pool_;
  std::vector<Read> reads_;
  std::map<std::filesystem::path, os::FileVersion> versions_;
  std::shared_ptr<os::File> opened_;
};

}  // namespace headrace::onnx
