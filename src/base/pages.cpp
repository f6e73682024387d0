#include "base/pages.h"

#include <algorithm>
#include <utility>

#include "base/dtype.h"
#include "base/memory.h"

namespace headrace {
namespace {

using os::Pages;
using os::unmap_pages;

/// Anything smaller would waste too much of its last page.
constexpr size_t kLeastBytes = size_t{128} << 10;

thread_local SparePages::Exchange* current_exchange = nullptr;

size_t in_whole_pages(size_t bytes) { return round_up(bytes, os::page_size()); }

/// Empty if the system refuses.
Pages map(size_t bytes) { return os::map_pages(in_whole_pages(bytes)); }

Pages cut_front(Pages& pages, size_t bytes) {
  return std::exchange(pages, pages.subspan(bytes)).first(bytes);
}

}  // namespace

std::shared_ptr<void> allocate_pages(size_t bytes) {
  const Pages pages = map(bytes);
  if (pages.empty()) return allocate_host(bytes);
  return {pages.data(), [pages](void*) { unmap_pages(pages); }};
}

PageCutter::~PageCutter() { unmap_pages(rest_); }

Tensor PageCutter::cut(DType dtype, std::vector<int64_t> shape) {
  constexpr size_t kLongestStep = 128 * kHugePage;
  const size_t bytes = in_whole_pages(count_elements(shape) * size_of(dtype));
  if (bytes < kLeastBytes) return {dtype, std::move(shape)};
  if (bytes > rest_.size()) {
    unmap_pages(rest_);
    // Mappings grow with the model, so that a small one takes no huge page.
    rest_ = map(std::max(bytes, std::min(2 * bytes_cut_, kLongestStep)));
    if (rest_.empty()) return {dtype, std::move(shape)};
  }
  bytes_cut_ += bytes;
  const std::shared_ptr<void> memory = SparePages::own(cut_front(rest_, bytes));
  return {dtype, std::move(shape), memory.get(), Device::cpu(), memory};
}

SparePages::Exchange::Exchange(SparePages& spares)
    : spares_(spares), outer_(std::exchange(current_exchange, this)) {}

SparePages::Exchange::~Exchange() { current_exchange = outer_; }

// Runs are added by destructors, which must not allocate.
SparePages::SparePages() {
  constexpr size_t kMostRuns = 64;
  runs_.reserve(kMostRuns);
}

SparePages::~SparePages() { std::ranges::for_each(runs_, unmap_pages); }

std::shared_ptr<void> SparePages::take(size_t bytes) {
  bytes = in_whole_pages(bytes);
  if (current_exchange == nullptr || bytes < kLeastBytes) return nullptr;
  current_exchange->asked_for_ += bytes;
  const Pages pages = current_exchange->spares_.remove(bytes);
  return pages.empty() ? nullptr : own(pages);
}

std::shared_ptr<void> SparePages::own(Pages pages) {
  const auto drop = [pages](void*) {
    if (current_exchange == nullptr || current_exchange->asked_for_ < pages.size()) {
      unmap_pages(pages);
      return;
    }
    current_exchange->asked_for_ -= pages.size();
    current_exchange->spares_.add(pages);
  };
  return {pages.data(), drop};
}

Pages SparePages::remove(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  std::ranges::sort(runs_, {}, &Pages::size);
  const auto tightest = std::ranges::lower_bound(runs_, bytes, {}, &Pages::size);
  if (tightest == runs_.end()) {
    std::ranges::for_each(runs_, unmap_pages);
    runs_.clear();
    return {};
  }
  const Pages pages = cut_front(*tightest, bytes);
  if (tightest->empty()) runs_.erase(tightest);
  return pages;
}

void SparePages::add(Pages pages) {
  const std::scoped_lock lock(mutex_);
  for (auto run = runs_.begin(); run != runs_.end();) {
    if (run->data() + run->size() == pages.data() || pages.data() + pages.size() == run->data()) {
      pages = {std::min(run->data(), pages.data()), run->size() + pages.size()};
      run = runs_.erase(run);
    } else {
      ++run;
    }
  }
  if (runs_.size() < runs_.capacity()) {
    runs_.push_back(pages);
  } else {
    unmap_pages(pages);
  }
}

Tensor passing_tensor(DType dtype, std::vector<int64_t> shape) {
  if (current_exchange == nullptr || !is_plain(dtype)) return {dtype, std::move(shape)};
  const std::shared_ptr<void> spare = SparePages::take(count_elements(shape) * size_of(dtype));
  if (!spare) return PageCutter().cut(dtype, std::move(shape));
  return {dtype, std::move(shape), spare.get(), Device::cpu(), spare};
}

}  // namespace headrace
