#include "ir/reference_compute.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/dtype.h"
#include "base/elements.h"
#include "base/memory.h"
#include "ir/reference_attention.h"
#include "ir/reference_numerics.h"
#include "ir/reference_recurrent.h"
#include "ir/scalar_ops.h"
#include "ir/window.h"

namespace headrace::ir {
namespace {

void normalize_row(const Normalize& norm, std::span<double> row) {
  const auto count = static_cast<double>(row.size());
  const auto sum_of = [&](auto term) {
    return std::transform_reduce(row.begin(), row.end(), 0.0, std::plus<>(), term);
  };
  if (norm.kind == NormKind::standard || norm.kind == NormKind::rms) {
    const double mean = norm.kind == NormKind::rms ? 0 : sum_of([](double x) { return x; }) / count;
    const double variance = sum_of([&](double x) { return (x - mean) * (x - mean); }) / count;
    for (double& x : row) x = (x - mean) / std::sqrt(variance + norm.epsilon);
    return;
  }
  auto row_max = reduce_identity<double>(ReduceOp::maximum);
  for (const double x : row) row_max = map_scalar(MapOp::maximum, row_max, x);
  // Leaving out the row maximum's own 1 keeps the others from vanishing beside it.
  const double ties = sum_of([&](double x) { return x - row_max == 0 ? 1.0 : 0.0; }) - 1;
  const double others =
      ties + sum_of([&](double x) { return x - row_max == 0 ? 0 : std::exp(x - row_max); });
  for (double& x : row) {
    x = norm.kind == NormKind::softmax ? std::exp(x - row_max) / (1 + others)
                                       : x - row_max - std::log1p(others);
  }
}

template <class T>
Tensor quantize_elements(std::span<const Tensor> inputs, DType dtype) {
  const auto x = inputs[0].elements<float>();
  const auto scale = inputs[1].elements<float>();
  const auto zero_point = inputs[2].elements<float>();
  Tensor result(dtype, inputs[0].shape());
  const std::span<T> y = result.elements<T>();
  for (size_t i = 0; i < y.size(); ++i) y[i] = quantize_scalar<T>(x[i], scale[i], zero_point[i]);
  return result;
}

/// The loops, on operands that all have type `T`: float64 for any float, else the exact type.
template <class T>
class Loops {
 public:
  Loops(std::span<const Tensor> inputs, const Tensor& result, SymbolValues symbols)
      : inputs_(inputs), result_(result), symbols_(symbols) {}

  void operator()(const Map& map) const {
    const auto a = in(0);
    const auto b = in(inputs_.size() - 1);
    const auto y = out();
    for (size_t i = 0; i < y.size(); ++i) y[i] = map_scalar<T>(map.op, a[i], b[i]);
  }

  void operator()(const Reduce& reduce) const {
    const auto& shape = inputs_[0].shape();
    const int64_t count = shape[reduce.axis];
    const int64_t inner = inner_count(reduce.axis);
    const auto x = in(0);
    const auto y = out();
    std::ranges::fill(y, reduce_identity<T>(reduce.op));
    for (int64_t first = 0; first < std::ssize(y); first += inner) {
      for (int64_t k = 0; k < count; ++k) {
        for (int64_t i = 0; i < inner; ++i) {
          y[first + i] = combine(reduce.op, y[first + i], x[first * count + k * inner + i]);
        }
      }
    }
  }

  void operator()(const Scan& scan) const {
    const auto x = in(0);
    const auto y = out();
    const int64_t inner = inner_count(scan.axis), count = result_.shape()[scan.axis];
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      y[i] = i / inner % count == 0 ? x[i] : combine(scan.op, y[i - inner], x[i]);
    }
  }

  void operator()(const ArgReduce& reduce) const {
    const int64_t inner = inner_count(reduce.axis), count = inputs_[0].shape()[reduce.axis];
    const auto beats = [&](T a, T b) {
      return (reduce.op == ReduceOp::minimum ? a < b : a > b) || (std::isnan(a) && !std::isnan(b));
    };
    const auto y = result_.elements<int64_t>();
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      const auto x = in(0).subspan(i / inner * count * inner + i % inner);
      y[i] = 0;
      for (int64_t k = 1; k < count; ++k) {
        const T next = x[k * inner], best = x[y[i] * inner];
        if (reduce.takes_last ? !beats(best, next) : beats(next, best)) y[i] = k;
      }
    }
  }

  void operator()(const Compact& /*compact*/) const {
    const auto y = result_.elements<int64_t>();
    size_t found = 0;
    for (int64_t i = 0; i < std::ssize(in(0)) && found < y.size(); ++i) {
      if (in(0)[i] != 0) y[found++] = i;
    }
  }

  void operator()(const Normalize& norm) const
    requires std::is_same_v<T, double>
  {
    std::ranges::copy(in(0), out().begin());
    for (size_t i = 0; i < out().size(); i += columns()) {
      normalize_row(norm, out().subspan(i, columns()));
    }
  }

  void operator()(const ArgSort& sort) const {
    const auto below = [](T a, T b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
    std::vector<int64_t> order(inputs_[0].shape().back());
    for (int64_t row = 0; row * columns() < result_.element_count(); ++row) {
      const auto x = in(0).subspan(row * order.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, [&](int64_t i, int64_t j) {
        return sort.descending ? below(x[j], x[i]) : below(x[i], x[j]);
      });
      std::copy_n(order.begin(), columns(), &result_.elements<int64_t>()[row * columns()]);
    }
  }

  void operator()(const Scatter& scatter) const {
    const auto rows = inputs_[1].elements<const int64_t>();
    const auto updates = in(2);
    const auto y = out();
    std::ranges::copy(in(0), y.begin());
    for (int64_t i = 0; i < std::ssize(updates); ++i) {
      T& target = y[rows[i / columns()] * columns() + i % columns()];
      target = scatter.combine ? combine(*scatter.combine, target, updates[i]) : updates[i];
    }
  }

  void operator()(const MatMul& /*matmul*/) const {
    const int64_t m = result_.shape().end()[-2];
    const int64_t n = columns();
    const int64_t k = inputs_[0].shape().back();
    const auto a = in(0), b = in(1);
    const auto y = out();
    std::ranges::fill(y, T{});
    // A few rows of `b` at a time stay in cache. Folding the projection of a table needs that.
    constexpr int64_t kRowsInCache = 32;
    for (int64_t first = 0; first < k; first += kRowsInCache) {
      for (int64_t row = 0; row * n < std::ssize(y); ++row) {
        for (int64_t i = first; i < std::min(first + kRowsInCache, k); ++i) {
          const T factor = a[row * k + i];
          const T* terms = &b[(row / m * k + i) * n];
          T* sums = &y[row * n];
          for (int64_t j = 0; j < n; ++j) add_product(sums[j], factor, terms[j]);
        }
      }
    }
  }

  void operator()(const BlockMatMul& format) const
    requires std::is_same_v<T, double>
  {
    const auto y = out();
    for (int64_t i = 0; i < std::ssize(y); ++i)
      y[i] = dot_with_blocks(format, 1, i / columns(), i % columns());
  }

  void operator()(const GroupedMatMul& grouped) const
    requires std::is_same_v<T, double>
  {
    const int64_t k_size = inputs_[0].shape().back();
    const int64_t copies = result_.shape()[1] / inputs_[0].shape()[1];
    const auto choices = inputs_[1].elements<const int64_t>();
    const auto y = out();
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      const int64_t row = i / columns() / copies;
      const int64_t line = choices[i / columns()] * columns() + i % columns();
      const auto x = in(0).subspan(row * k_size, k_size);
      y[i] = grouped.format ? dot_with_blocks(*grouped.format, 2, row, line)
                            : std::inner_product(x.begin(), x.end(), &in(2)[line * k_size], 0.0);
    }
  }

  void operator()(const Conv& conv) const {
    const WindowGeometry window(conv.window, inputs_[0].shape(), result_.shape(), symbols_);
    const int64_t group_channels = window.input_channels / conv.groups;
    const int64_t filters = columns();
    const auto x = in(0), weights = in(1);
    const auto y = out();
    std::ranges::fill(y, T{});
    for_each_tap(window, [&](int64_t pixel, int64_t tap, int64_t source) {
      for (int64_t filter = 0; filter < filters; ++filter) {
        const int64_t group = filter / (filters / conv.groups);
        for (int64_t c = 0; c < group_channels; ++c) {
          add_product(y[pixel * filters + filter],
                      source < 0 ? T{} : x[(source * conv.groups + group) * group_channels + c],
                      weights[(filter * window.taps() + tap) * group_channels + c]);
        }
      }
    });
  }

  void operator()(const Pool& pool) const {
    const WindowGeometry window(pool.window, inputs_[0].shape(), result_.shape(), symbols_);
    const auto x = in(0);
    const auto y = out();
    const int64_t channels = columns();
    std::ranges::fill(y, reduce_identity<T>(pool.op));
    for_each_tap(window, [&](int64_t pixel, int64_t /*tap*/, int64_t source) {
      if (source < 0) return;
      for (int64_t c = 0; c < channels; ++c) {
        T& target = y[pixel * channels + c];
        target = combine(pool.op, target, x[source * channels + c]);
      }
    });
  }

  void operator()(const Attention& attention) const {
    run_attention(attention, inputs_, result_, symbols_);
  }

  void operator()(const Recurrent& recurrent) const { run_recurrent(recurrent, inputs_, result_); }

  void operator()(const LinearAttention& attention) const {
    run_linear_attention(attention, inputs_, result_);
  }

  template <class Other>
  void operator()(const Other& /*primitive*/) const {
    broken_invariant("a primitive that computes on this type");
  }

 private:
  /// A row of the first operand times a line of the block-quantized weights from operand `first`
  /// on.
  double dot_with_blocks(const BlockMatMul& format, size_t first, int64_t row, int64_t line) const {
    const int64_t k_size = inputs_[0].shape().back();
    const int64_t blocks = inputs_[first + 1].shape().back();
    const auto packed = inputs_[first].elements<const uint8_t>();
    const auto x = in(0);
    const auto scales = in(first + 1);
    const auto zero_points = in(first + 2);
    double sum = 0;
    for (int64_t k = 0; k < k_size; ++k) {
      const int64_t weight = line * blocks * format.block + k;
      const int64_t bit = (format.is_high_first ? weight ^ 1 : weight) * format.bits;
      const int64_t block = weight / format.block;
      const int quantized = packed[bit / 8] >> bit % 8 & ((1 << format.bits) - 1);
      const double level = format.levels.empty() ? quantized : double{format.levels[quantized]};
      sum += x[row * k_size + k] * (level - zero_points[block]) * scales[block];
    }
    return sum;
  }

  std::span<const T> in(size_t k) const { return inputs_[k].elements<const T>(); }
  std::span<T> out() const { return result_.elements<T>(); }
  int64_t columns() const { return result_.shape().back(); }

  int64_t inner_count(int axis) const {
    return count_elements(std::span(result_.shape()).subspan(axis + 1));
  }

  static T combine(ReduceOp op, T a, T b) { return map_scalar<T>(as_map(op), a, b); }

  static void add_product(T& sum, T a, T b) {
    if constexpr (std::is_same_v<T, double>) {
      sum += a * b;
    } else {
      sum = combine(ReduceOp::sum, sum, combine(ReduceOp::product, a, b));
    }
  }

  /// The source pixel is negative for a tap in the padding.
  template <class Visit>
  static void for_each_tap(const WindowGeometry& window, Visit visit) {
    for (int64_t pixel = 0; pixel < window.output_pixels(); ++pixel) {
      for (int64_t tap = 0; tap < window.taps(); ++tap) {
        visit(pixel, tap, window.source_pixel(pixel, tap));
      }
    }
  }

  std::span<const Tensor> inputs_;
  const Tensor& result_;
  SymbolValues symbols_;
};

Tensor select_elements(const Tensor& condition, const Tensor& if_true, const Tensor& if_false) {
  Tensor result(if_true.dtype(), if_true.shape());
  const size_t size = size_of(result.dtype());
  const auto chosen = condition.elements<const uint8_t>();
  for (size_t i = 0; i < chosen.size(); ++i) {
    const auto* source =
        static_cast<const std::byte*>((chosen[i] != 0 ? if_true : if_false).data());
    std::memcpy(static_cast<std::byte*>(result.data()) + i * size, source + i * size, size);
  }
  return result;
}

/// No tensor unless ir/reference_numerics.h has the primitive.
std::optional<Tensor> numerics_of(const Primitive& primitive, std::span<const Tensor> inputs,
                                  const std::vector<int64_t>& shape) {
  const auto run = [&](const auto& typed) -> std::optional<Tensor> {
    if constexpr (requires { run_numerics(typed, inputs, inputs[0]); }) {
      Tensor result(DType::f64, shape);
      run_numerics(typed, inputs, result);
      return result;
    }
    return std::nullopt;
  };
  return std::visit(run, primitive);
}

}  // namespace

Tensor compute_primitive(const Primitive& primitive, std::span<const Tensor> inputs, DType dtype,
                         const std::vector<int64_t>& shape, SymbolValues symbols) {
  if (count_elements(shape) == 0) return {dtype, shape};
  if (std::holds_alternative<Append>(primitive)) return appended(inputs, shape);
  if (const auto* map = std::get_if<Map>(&primitive)) {
    if (map->op == MapOp::cast) return converted(inputs[0], dtype);
    if (map->op == MapOp::select) return select_elements(inputs[0], inputs[1], inputs[2]);
    if (map->op == MapOp::quantize)
      return dtype == DType::u8 ? quantize_elements<uint8_t>(inputs, dtype)
                                : quantize_elements<int8_t>(inputs, dtype);
  }
  if (const auto result = numerics_of(primitive, inputs, shape)) return converted(*result, dtype);
  const bool multiplies =
      std::holds_alternative<MatMul>(primitive) || std::holds_alternative<Conv>(primitive);
  const auto widened = [&](DType type) {
    if (is_float(type)) return DType::f64;
    return multiplies ? dtype : type;
  };
  std::vector<Tensor> operands;
  for (const Tensor& input : inputs) operands.push_back(converted(input, widened(input.dtype())));
  if (multiplies && is_float(dtype) && inputs[0].dtype() == DType::u8) {
    for (Tensor& operand : operands) {
      operand = converted(operand, DType::f64);
      for (double& x : operand.elements<double>()) x = from_e4m3(x);
    }
  }
  const DType wide = operands.front().dtype();
  const Tensor result(dtype == DType::i64 ? dtype : wide, shape);
  with_type(wide, [&]<class T> {
    if constexpr (std::is_integral_v<T> || std::is_same_v<T, double>) {
      std::visit(Loops<T>(operands, result, symbols), primitive);
    }
  });
  return converted(result, dtype);
}

}  // namespace headrace::ir
