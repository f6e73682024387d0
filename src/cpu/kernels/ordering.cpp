// The primitives whose elements must be taken in order. Their operands are dense.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "cpu/blocks.h"
#include "cpu/formula/computed_type.h"
#include "cpu/kernel.h"
#include "ir/scalar_ops.h"

namespace headrace::cpu {
namespace {

/// Floats are combined in float64, since a running total would otherwise drift.
template <class T>
using Accumulator = std::conditional_t<std::is_integral_v<T>, T, double>;

template <class T>
Accumulator<T> combine(ir::MapOp op, Accumulator<T> total, T next) {
  return ir::map_scalar<Accumulator<T>>(op, total, convert<Accumulator<T>>(next));
}

template <class T>
void scan_row(const ir::Scan& scan, const T* x, T* y, int64_t count) {
  const ir::MapOp op = as_map(scan.op);
  auto total = convert<Accumulator<T>>(x[0]);
  y[0] = x[0];
  for (int64_t i = 1; i < count; ++i) y[i] = convert<T>(total = combine(op, total, x[i]));
}

/// Puts the positions of the first `wanted` of `keys` at the start of `order`.
template <class SortKey>
void sort_positions(std::span<const SortKey> keys, bool descending, int64_t wanted,
                    int64_t* order) {
  const auto below = [](SortKey a, SortKey b) {
    return a < b || (std::isnan(b) && !std::isnan(a));
  };
  const auto before = [&](int64_t i, int64_t j) {
    const SortKey a = keys[descending ? j : i];
    const SortKey b = keys[descending ? i : j];
    return below(a, b) || (i < j && !below(b, a));
  };
  std::iota(order, order + keys.size(), 0);
  std::partial_sort(order, order + wanted, order + keys.size(), before);
}

/// Scan and ArgSort: each row of the operand gives a row of the result.
class RowByRowKernel final : public Kernel {
 public:
  explicit RowByRowKernel(const Setup& setup)
      : core_(setup.step.core),
        input_(setup.address(0)),
        output_(setup.output()),
        columns_(setup.layout(0).shape.back()),
        result_columns_(setup.planned.core_shape.back()),
        tasks_(split_rows(count_rows(setup.planned.core_shape), columns_)) {}

  void run(const Frame& frame) const override {
    frame.for_each(tasks_.parts, [&](int64_t task, Workspace& workspace) {
      for (int64_t row = tasks_.start(task); row < tasks_.start(task + 1); ++row) {
        with_type(core_.input(0).dtype(), [&]<class T> {
          const T* x = input_.in<T>(frame) + row * columns_;
          if (const auto* scan = core_.as<ir::Scan>()) {
            scan_row(*scan, x, output_.in<T>(frame) + row * columns_, columns_);
          } else {
            sort_row(x, output_.in<int64_t>(frame) + row * result_columns_, workspace);
          }
        });
      }
    });
  }

 private:
  template <class T>
  void sort_row(const T* x, int64_t* result, Workspace& workspace) const {
    using Integer = std::conditional_t<std::is_same_v<T, uint64_t>, uint64_t, int64_t>;
    using SortKey = std::conditional_t<std::is_integral_v<T>, Integer, double>;
    SortKey* keys = workspace.left.get<SortKey>(columns_);
    std::transform(x, x + columns_, keys, convert<SortKey, T>);
    auto* order = workspace.right.get<int64_t>(columns_);
    sort_positions<SortKey>({keys, keys + columns_}, core_.as<ir::ArgSort>()->descending,
                            result_columns_, order);
    std::copy_n(order, result_columns_, result);
  }

  ir::Value core_;
  BufferAddress input_;
  BufferAddress output_;
  int64_t columns_;
  int64_t result_columns_;
  Split tasks_;
};

}  // namespace

std::unique_ptr<Kernel> make_scan(const Setup& setup) {
  return std::make_unique<RowByRowKernel>(setup);
}

std::unique_ptr<Kernel> make_argsort(const Setup& setup) {
  return std::make_unique<RowByRowKernel>(setup);
}

}  // namespace headrace::cpu
