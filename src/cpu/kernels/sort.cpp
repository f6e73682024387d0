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

/// Ascends as `x` does. Zeros of both signs are equal, and NaN is the largest.
template <class T>
uint64_t key_of_element(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    using Bits = std::conditional_t<sizeof(T) == sizeof(uint32_t), uint32_t, uint64_t>;
    constexpr int kSignBit = 8 * sizeof(T) - 1;
    const auto bits = std::bit_cast<Bits>(x + 0);
    const Bits flipped = bits ^ ((0 - (bits >> kSignBit)) | Bits{1} << kSignBit);
    return std::isnan(x) ? ~Bits{0} : flipped;
  } else {
    return static_cast<uint64_t>(x) - static_cast<uint64_t>(std::numeric_limits<T>::lowest());
  }
}

/// Least significant digit first, and only those in which the keys differ. Returns `entries` or
/// `spare`, whichever ends up sorted.
const Entry* radix_sort(Entry* entries, Entry* spare, int64_t count) {
  constexpr int kDigitBits = 8;
  constexpr uint64_t kDigitMask = (1 << kDigitBits) - 1;
  uint64_t differing = 0;
  for (int64_t i = 1; i < count; ++i) differing |= entries[i].key ^ entries[0].key;
  while (differing != 0) {
    const int shift = std::countr_zero(differing);
    differing &= ~(kDigitMask << shift);
    std::array<int64_t, kDigitMask + 1> places{};
    for (int64_t i = 0; i < count; ++i) ++places[entries[i].key >> shift & kDigitMask];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), int64_t{0});
    for (int64_t i = 0; i < count; ++i)
      spare[places[entries[i].key >> shift & kDigitMask]++] = entries[i];
    std::swap(entries, spare);
  }
  return entries;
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
        const Entry* best =
            wanted_ * kLeastShareToSelect <= length_ ? select(x, workspace) : sort(x, workspace);
        std::transform(best, best + wanted_, output_.in<int64_t>(frame) + row * wanted_,
                       [](const Entry& entry) { return entry.position; });
      }
    });
  }

 private:
  static constexpr int64_t kLeastShareToSelect = 16;
  static constexpr int64_t kShortestRadixSort = 128;
  static constexpr int64_t kRun = 64;

  Entry entry_at(const T* x, int64_t i) const { return {key_of_element(x[i]) ^ flip_, i}; }

  const Entry* sort(const T* x, Workspace& workspace) const {
    auto* entries = workspace.left.get<Entry>(length_);
    for (int64_t i = 0; i < length_; ++i) entries[i] = entry_at(x, i);
    if (length_ >= kShortestRadixSort)
      return radix_sort(entries, workspace.right.get<Entry>(length_), length_);
    std::partial_sort(entries, entries + wanted_, entries + length_);
    return entries;
  }

  // Soon the best so far are hard to beat, and whole runs are ruled out by their extremes.
  const Entry* select(const T* x, Workspace& workspace) const {
    constexpr int64_t kRunsAtOnce = 32;
    const std::span heap(workspace.left.get<Entry>(wanted_), wanted_);
    for (int64_t i = 0; i < wanted_; ++i) heap[i] = entry_at(x, i);
    std::make_heap(heap.begin(), heap.end());
    const auto offer = [&](int64_t first, int64_t end) {
      for (int64_t i = first; i < end; ++i) {
        if (const Entry entry = entry_at(x, i); entry.key < heap[0].key) replace_top(heap, entry);
      }
    };
    int64_t next = wanted_;
    while (next + kRun <= length_) {
      const int64_t runs = std::min(kRunsAtOnce, (length_ - next) / kRun);
      std::array<simd::Total<T>, kRunsAtOnce> extremes;  // NOLINT(*-member-init)
      extremes.fill(ir::reduce_identity<simd::Total<T>>(op_));
      fold_({x + next, kRun}, runs, kRun, extremes.data());
      for (int64_t run = 0; run < runs; ++run, next += kRun) {
        const auto extreme = static_cast<T>(extremes[run]);
        if (std::isnan(extreme) || (key_of_element(extreme) ^ flip_) < heap[0].key)
          offer(next, next + kRun);
      }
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
