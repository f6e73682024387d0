// Memory straight from the system. Unlike the heap's, it is sure to go back when it is dropped.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/os/memory.h"
#include "headrace/tensor.h"

namespace headrace {

using os::kHugePage;

/// In huge pages as far as it fills them. Only pages that are touched take memory.
std::shared_ptr<void> allocate_pages(size_t bytes);

/// Lays tensors side by side, so that they share huge pages. Each still gives back its own part.
class PageCutter {
 public:
  PageCutter() = default;
  PageCutter(const PageCutter&) = delete;
  PageCutter& operator=(const PageCutter&) = delete;
  ~PageCutter();

  /// An uninitialised tensor of a plain type, from the heap if it is small.
  Tensor cut(DType dtype, std::vector<int64_t> shape);

 private:
  std::span<std::byte> rest_;
  size_t bytes_cut_ = 0;
};

/// Passes the pages of dropped weights on to the packed forms of the next ones, which spares the
/// system from clearing new pages. Threads may share one.
class SparePages {
 public:
  /// While one lives, its thread takes from the spares, and adds to them the pages that it drops.
  /// It adds no more than it asked for, so that they do not pile up.
  class Exchange {
   public:
    explicit Exchange(SparePages& spares);
    Exchange(const Exchange&) = delete;
    Exchange& operator=(const Exchange&) = delete;
    ~Exchange();

   private:
    friend SparePages;

    SparePages& spares_;
    Exchange* outer_;
    size_t asked_for_ = 0;
  };

  SparePages();
  SparePages(const SparePages&) = delete;
  SparePages& operator=(const SparePages&) = delete;
  ~SparePages();

  /// Uninitialised memory through this thread's `Exchange`, or null. If no spare is large enough,
  /// all go back to the system, to make room for what the caller will allocate instead.
  static std::shared_ptr<void> take(size_t bytes);

  /// An owner of whole pages, which drops them into the `Exchange` of the time, or unmaps them.
  static std::shared_ptr<void> own(std::span<std::byte> pages);

 private:
  std::span<std::byte> remove(size_t bytes);
  void add(std::span<std::byte> pages);

  std::mutex mutex_;
  std::vector<std::span<std::byte>> runs_;  ///< No two are adjacent.
};

/// An uninitialised tensor that will soon be dropped. Within an `Exchange`, its pages pass through
/// the spares; the heap would keep them to itself.
Tensor passing_tensor(DType dtype, std::vector<int64_t> shape);

}  // namespace headrace
