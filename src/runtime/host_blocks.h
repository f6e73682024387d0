#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "headrace/tensor.h"

namespace headrace::runtime {

/// Host memory for outputs. Large blocks that the caller drops are kept for the next call, up to a
/// limit: `free` would return them to the system, and each page would fault in again.
class HostBlocks : public std::enable_shared_from_this<HostBlocks> {
 public:
  Tensor allocate(DType dtype, std::vector<int64_t> shape);
  void release_idle();

 private:
  using HostBlock = std::shared_ptr<void>;

  HostBlock take(size_t bytes);
  void keep(size_t bytes, HostBlock block);

  std::mutex mutex_;
  std::multimap<size_t, HostBlock> idle_;
  size_t idle_bytes_ = 0;
};

}  // namespace headrace::runtime
