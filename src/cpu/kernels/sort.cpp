// ArgSort: a selection where few elements are wanted, and otherwise a radix sort.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "cpu/formula/computed_type.h"
#include "cpu/kernel.h"
#include "cpu/kernels/lines.h"
#include "cpu/simd/array_routines.h"
#include "ir/scalar_ops.h"

namespace headrace::cpu {
namespace {

/// An element's place in the order, as an unsigned number, and then its position, for ties.
struct Entry {
  uint64_t key;
  int64_t position;

  bool operator<(const Entry& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
};

/// Ascends as `x` does.
template <class T>
uint64_t key_of_element(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return simd::sort_key(x);
  } else {
    return static_cast<uint64_t>(x) - static_cast<uint64_t>(std::numeric_limits<T>::lowest());
  }
}

/// Least significant digit first, and only those in which the keys differ. Returns `items` or
/// `spare`, whichever ends up sorted.
template <class Item, class KeyOf>
const Item* radix_sort(Item* items, Item* spare, int64_t count, KeyOf key_of) {
  constexpr int kDigitBits = 8;
  constexpr uint64_t kDigitMask = (1 << kDigitBits) - 1;
  uint64_t differing = 0;
  for (int64_t i = 1; i < count; ++i) differing |= key_of(items[i]) ^ key_of(items[0]);
  while (differing != 0) {
    const int shift = std::countr_zero(differing);
    differing &= ~(kDigitMask << shift);
    const auto digit = [&](int64_t i) { return key_of(items[i]) >> shift & kDigitMask; };
    std::array<int64_t, kDigitMask + 1> places{};
    for (int64_t i = 0; i < count; ++i) ++places[digit(i)];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), int64_t{0});
    for (int64_t i = 0; i < count; ++i) spare[places[digit(i)]++] = items[i];
    std::swap(items, spare);
  }
  return items;
}

/// Replaces the top of a heap, which is its last entry in the order.
void replace_top(std::span<Entry> heap, const Entry& entry) {
  size_t hole = 0;
  for (size_t child = 1; child < heap.size(); child = 2 * hole + 1) {
    if (child + 1 < heap.size() && heap[child] < heap[child + 1]) ++child;
    if (!(entry < heap[child])) break;
    heap[hole] = heap[child];
    hole = child;
  }
  heap[hole] = entry;
}

/// `T` is the type that the elements are computed in.
template <class T>
class ArgSortKernel final : public Kernel {
 public:
  explicit ArgSortKernel(const Setup& setup)
      : dtype_(setup.step.operands[0].dtype()),
        input_(setup.address(0)),
        output_(setup.output()),
        length_(setup.layout(0).shape.back()),
        wanted_(setup.planned.core_shape.back()),
        tasks_(split_rows(count_rows(setup.planned.core_shape), length_)) {
    const bool descending = setup.step.core.as<ir::ArgSort>()->descending;
    flip_ = descending ? ~uint64_t{0} : 0;
    op_ = descending ? ir::ReduceOp::maximum : ir::ReduceOp::minimum;
    fold_ = simd::array_routines().find_folds(op_, dtype_).along;
  }

  void run(const Frame& frame) const override {
    frame.for_each(tasks_.parts, [&](int64_t task, Workspace& workspace) {
      for (int64_t row = tasks_.start(task); row < tasks_.start(task + 1); ++row) {
        const T* x = computed_run<T>(as_matrix(input_.in(frame), dtype_, length_).from(row, 0),
                                     length_, workspace.sums);
        const std::span positions(output_.in<int64_t>(frame) + row * wanted_, wanted_);
        if constexpr (std::is_same_v<T, float>) {
          if (length_ <= simd::kLongestFewSelected && wanted_ <= kFew) {
            simd::array_routines().select_few(x, length_, flip_ != 0, positions);
            continue;
          }
        }
        const bool selects = wanted_ * kLeastShareToSelect <= length_;
        if (!selects && length_ >= kShortestRadixSort && sort_as_words(x, positions, workspace))
          continue;
        const Entry* best = selects ? select(x, workspace) : sort(x, workspace);
        std::transform(best, best + wanted_, positions.begin(),
                       [](const Entry& entry) { return entry.position; });
      }
    });
  }

 private:
  static constexpr int64_t kLeastShareToSelect = 16;
  static constexpr int64_t kShortestRadixSort = 128;
  static constexpr int64_t kRun = 64;
  static constexpr int64_t kFew = 16;

  Entry entry_at(const T* x, int64_t i) const { return {key_of_element(x[i]) ^ flip_, i}; }

  /// With half the memory, if a key and a position fit one word. Returns whether they do.
  bool sort_as_words(const T* x, std::span<int64_t> positions, Workspace& workspace) const {
    auto* words = workspace.left.get<uint64_t>(length_);
    uint64_t lowest = ~uint64_t{0}, highest = 0;
    for (int64_t i = 0; i < length_; ++i) {
      words[i] = entry_at(x, i).key;
      lowest = std::min(lowest, words[i]);
      highest = std::max(highest, words[i]);
    }
    const auto position_bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(length_)));
    if (std::countl_zero(highest - lowest) < position_bits) return false;
    for (int64_t i = 0; i < length_; ++i) words[i] = (words[i] - lowest) << position_bits | i;
    const uint64_t* sorted = radix_sort(words, workspace.right.get<uint64_t>(length_), length_,
                                        [=](uint64_t word) { return word >> position_bits; });
    std::transform(sorted, sorted + wanted_, positions.begin(), [=](uint64_t word) {
      return static_cast<int64_t>(word & ((uint64_t{1} << position_bits) - 1));
    });
    return true;
  }

  const Entry* sort(const T* x, Workspace& workspace) const {
    auto* entries = workspace.left.get<Entry>(length_);
    for (int64_t i = 0; i < length_; ++i) entries[i] = entry_at(x, i);
    if (length_ >= kShortestRadixSort)
      return radix_sort(entries, workspace.right.get<Entry>(length_), length_,
                        [](const Entry& entry) { return entry.key; });
    std::partial_sort(entries, entries + wanted_, entries + length_);
    return entries;
  }

  /// No wanted element has a larger key, since that many runs each have one as good.
  uint64_t bound_from(std::span<const simd::Total<T>> extremes, ScratchBuffer& room) const {
    if (std::ssize(extremes) < wanted_) return ~uint64_t{0};
    const std::span keys(room.get<uint64_t>(std::ssize(extremes)), extremes.size());
    std::ranges::transform(extremes, keys.begin(), [&](simd::Total<T> extreme) {
      return key_of_element(static_cast<T>(extreme)) ^ flip_;
    });
    std::ranges::nth_element(keys, keys.begin() + wanted_ - 1);
    return keys[wanted_ - 1];
  }

  // Most runs are ruled out by their extremes, and the others' elements offered to a heap.
  const Entry* select(const T* x, Workspace& workspace) const {
    const std::span heap(workspace.left.get<Entry>(wanted_), wanted_);
    for (int64_t i = 0; i < wanted_; ++i) heap[i] = entry_at(x, i);
    std::make_heap(heap.begin(), heap.end());
    const int64_t runs = (length_ - wanted_) / kRun;
    const std::span extremes(workspace.partial.get<simd::Total<T>>(runs), runs);
    std::ranges::fill(extremes, ir::reduce_identity<simd::Total<T>>(op_));
    fold_({x + wanted_, kRun}, runs, kRun, extremes.data());
    const uint64_t bound = bound_from(extremes, workspace.right);
    const auto may_enter = [&](uint64_t key) { return key <= bound && key < heap[0].key; };
    const auto offer = [&](int64_t first, int64_t end) {
      for (int64_t i = first; i < end; ++i) {
        if (const Entry entry = entry_at(x, i); may_enter(entry.key)) replace_top(heap, entry);
      }
    };
    int64_t next = wanted_;
    for (int64_t run = 0; run < runs; ++run, next += kRun) {
      const auto extreme = static_cast<T>(extremes[run]);
      if (std::isnan(extreme) || may_enter(key_of_element(extreme) ^ flip_))
        offer(next, next + kRun);
    }
    offer(next, length_);
    std::sort(heap.begin(), heap.end());
    return heap.data();
  }

  DType dtype_;
  BufferAddress input_;
  BufferAddress output_;
  int64_t length_;
  int64_t wanted_;
  Split tasks_;
  uint64_t flip_;
  ir::ReduceOp op_;
  decltype(simd::Folds::along) fold_;
};

}  // namespace

std::unique_ptr<Kernel> make_argsort(const Setup& setup) {
  return with_computed_type(setup.step.operands[0].dtype(),
                            [&]<class T>() -> std::unique_ptr<Kernel> {
                              return std::make_unique<ArgSortKernel<T>>(setup);
                            });
}

}  // namespace headrace::cpu
