#include "runtime/row_mixing.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "ir/reference.h"

namespace headrace::runtime {
namespace {

using ir::Value;

/// For an axis that a primitive works along, so that a result may depend on all of it.
constexpr int kConsumed = -1;

bool picks_images(const Value& value) {
  return (value.is<ir::Sample>() || value.is<ir::RegionPool>()) && value.inputs().size() > 2;
}

/// The axis of `result` that each position along an operand's axis goes to, by itself.
int carried_axis(const Value& result, size_t operand, int axis) {
  const int last = result.rank() - 1;
  const auto unless = [axis](int consumed) { return axis == consumed ? kConsumed : axis; };
  if (result.is<ir::Map>() || result.is<ir::Broadcast>()) return axis;
  if (const auto* permute = result.as<ir::Permute>())
    return static_cast<int>(std::ranges::find(permute->order, axis) - permute->order.begin());
  if (const auto* slice = result.as<ir::Slice>()) return unless(slice->axis);
  if (const auto* concat = result.as<ir::Concat>()) return unless(concat->axis);
  if (const auto* reduce = result.as<ir::Reduce>()) return unless(reduce->axis);
  if (const auto* reduce = result.as<ir::ArgReduce>()) return unless(reduce->axis);
  if (const auto* scan = result.as<ir::Scan>()) return unless(scan->axis);
  if (const auto* resample = result.as<ir::Resample>())
    return operand == 0 ? unless(resample->axis) : kConsumed;
  if (result.is<ir::Normalize>() || result.is<ir::ArgSort>()) return unless(last);
  if (result.is<ir::Fourier>()) return axis == 1 ? 1 : kConsumed;
  if (result.is<ir::Eliminate>()) return axis == 0 ? 0 : kConsumed;
  if (picks_images(result) && operand == 0) return kConsumed;
  if (result.is<ir::Sample>() || result.is<ir::RegionPool>()) return axis == 0 ? 0 : kConsumed;
  if (result.is<ir::Gather>()) return axis <= last ? axis : kConsumed;
  if (result.is<ir::MatMul>() || result.is<ir::Distances>())
    return unless(operand == 0 ? last : last - 1);
  if (result.is<ir::GroupedMatMul>()) return operand < 2 && axis == 0 ? 0 : kConsumed;
  if (result.is<ir::BlockMatMul>() || result.is<ir::Conv>() || result.is<ir::Pool>())
    return operand == 0 && axis == 0 ? 0 : kConsumed;
  if (const auto* attention = result.as<ir::Attention>();
      attention != nullptr && attention->has_sinks &&
      std::cmp_equal(operand, attention->sinks_operand()))
    return kConsumed;
  if (result.is<ir::Attention>() || result.is<ir::LinearAttention>() || result.is<ir::Append>())
    return axis == 0 ? 0 : kConsumed;
  if (result.is<ir::Recurrent>()) {
    const bool is_batch =
        (operand == 0 && axis == 1) || (operand == 3 && axis == 2) || (operand == 4 && axis == 0);
    return is_batch ? 2 : kConsumed;
  }
  return kConsumed;
}

int64_t stride_of(std::span<const int64_t> shape, int axis) {
  int64_t stride = 1;
  for (const int64_t size : shape.subspan(axis + 1)) stride *= size;
  return stride;
}

/// Gives each value a row stride: its element `i`, in row-major order, depends on no row of the
/// inputs but `i / stride % rows`. A reshape leaves that as it is.
class RowTracer {
 public:
  RowTracer(SymbolValues symbols, std::span<const size_t> row_symbols)
      : symbols_(symbols),
        with_more_rows_(symbols.begin(), symbols.end()),
        rows_(symbols[row_symbols.front()]) {
    for (const size_t symbol : row_symbols) with_more_rows_[symbol] *= 2;
  }

  RowMixing trace(std::span<const Value> outputs) {
    for (const Value& value : ir::topological_order(outputs)) {
      if (value.is<ir::Input>() || any_reads_inputs(value.inputs())) reading_inputs_.insert(value);
      int64_t stride = row_stride(value);
      if (stride == kMixed && indexes_rows(value)) {
        if (value.is<ir::Gather>()) stride = stride_of_gathered_rows(value);
        // Indices that come from the inputs may yet keep each row to itself.
        if (stride == kMixed) return RowMixing::unknown;
      }
      strides_.emplace(value, stride);
    }
    const bool are_apart = std::ranges::all_of(outputs, [this](const Value& output) {
      if (output.rank() == 0 || !varies_with_rows(output.dim(0))) return false;
      const std::vector<int64_t> shape = evaluate(output.shape(), symbols_);
      const int64_t stride = strides_.at(output);
      return shape.front() == rows_ && (stride == kNoRow || stride == stride_of(shape, 0));
    });
    return are_apart ? RowMixing::none : RowMixing::some;
  }

 private:
  static constexpr int64_t kNoRow = 0;   ///< It is the same for every row.
  static constexpr int64_t kMixed = -1;  ///< Or it depends on a row's position, or on their number.

  bool varies_with_rows(const Dim& dim) const {
    return dim.evaluate(symbols_) != dim.evaluate(with_more_rows_);
  }

  bool any_varies_with_rows(std::span<const Dim> dims) const {
    return std::ranges::any_of(dims, [this](const Dim& dim) { return varies_with_rows(dim); });
  }

  bool indexes_rows(const Value& value) const {
    if (value.is<ir::Scatter>() || picks_images(value)) return true;
    return value.is<ir::Gather>() &&
           any_varies_with_rows(std::span(value.input(0).shape()).subspan(value.rank()));
  }

  bool any_reads_inputs(std::span<const Value> values) const {
    return std::ranges::any_of(values,
                               [this](const Value& it) { return reading_inputs_.contains(it); });
  }

  /// Where each element of a Gather comes from, within the axes that it indexes.
  std::vector<int64_t> gathered_offsets(const Value& gather, std::span<const int64_t> sizes) const {
    const std::vector<Tensor> indices =
        ir::evaluate(std::span(gather.inputs()).subspan(1), {}, symbols_);
    std::vector<int64_t> offsets(indices.front().element_count());
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      const auto along = indices[axis].elements<int64_t>();
      for (size_t i = 0; i < offsets.size(); ++i)
        offsets[i] = offsets[i] * sizes[axis] + along[i] + (along[i] < 0 ? sizes[axis] : 0);
    }
    return offsets;
  }

  /// Transformers read their mask as `mask[arange(rows)[:, None], arange(length)]`. Such indices
  /// follow from the sizes, so they can be computed to see that each row takes the same of its own.
  int64_t stride_of_gathered_rows(const Value& gather) const {
    constexpr int64_t kMostIndices = 1 << 22;
    const Value& data = gather.input(0);
    const int64_t data_stride = strides_.at(data);
    const int64_t count = gather.element_count().evaluate(symbols_);
    if (data_stride <= kNoRow || count == 0 || count > kMostIndices ||
        any_reads_inputs(std::span(gather.inputs()).subspan(1))) {
      return kMixed;
    }
    const std::vector<int64_t> offsets = gathered_offsets(
        gather, evaluate(std::span(data.shape()).subspan(gather.rank()), symbols_));
    const auto source_row = [&](int64_t offset) { return offset / data_stride % rows_; };
    const int64_t stride = std::ranges::find_if(offsets, source_row) - offsets.begin();
    if (stride == 0 || count % (stride * rows_) != 0) return kMixed;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t row = i / stride % rows_;
      if (source_row(offsets[i]) != row ||
          offsets[i] != offsets[i - row * stride] + row * data_stride)
        return kMixed;
    }
    return stride;
  }

  bool counts_rows(const Value& value) const {
    if (const auto* sizes = value.as<ir::Sizes>()) return any_varies_with_rows(sizes->values);
    if (const auto* slice = value.as<ir::Slice>())
      return varies_with_rows(slice->start) || varies_with_rows(value.dim(slice->axis));
    return value.is<ir::Iota>() && varies_with_rows(value.dim(0));
  }

  int64_t row_stride(const Value& value) const {
    if (value.is<ir::Input>())
      return value.rank() == 0 ? kMixed : stride_of(evaluate(value.shape(), symbols_), 0);
    if (value.is<ir::Reshape>()) return strides_.at(value.input(0));
    if (counts_rows(value)) return kMixed;
    int64_t common = kNoRow;
    for (size_t operand = 0; operand < value.inputs().size(); ++operand) {
      const int64_t stride = carried_stride(value, operand);
      if (stride == kNoRow) continue;
      if (common != kNoRow && stride != common) return kMixed;
      common = stride;
    }
    return common;
  }

  /// The row stride that one operand gives to `result`.
  int64_t carried_stride(const Value& result, size_t operand) const {
    const Value& source = result.input(operand);
    for (int axis = 0; axis < source.rank(); ++axis) {
      if (carried_axis(result, operand, axis) == kConsumed && varies_with_rows(source.dim(axis)))
        return kMixed;
    }
    const int64_t stride = strides_.at(source);
    if (stride == kNoRow || stride == kMixed) return stride;

    const std::vector<int64_t> shape = evaluate(source.shape(), symbols_);
    for (int axis = 0; axis < source.rank(); ++axis) {
      const int64_t axis_stride = stride_of(shape, axis);
      if (axis_stride == 0 || stride % axis_stride != 0) continue;
      const int64_t positions_in_row = stride / axis_stride;
      const int target = carried_axis(result, operand, axis);
      if (target == kConsumed || shape[axis] % (positions_in_row * rows_) != 0) break;
      return positions_in_row * stride_of(evaluate(result.shape(), symbols_), target);
    }
    return kMixed;
  }

  const SymbolValues symbols_;
  std::vector<int64_t> with_more_rows_;
  const int64_t rows_;
  std::unordered_map<Value, int64_t, ir::ValueHash> strides_;
  std::unordered_set<Value, ir::ValueHash> reading_inputs_;
};

}  // namespace

RowMixing find_row_mixing(const lower::Segment& segment, SymbolValues symbols,
                          std::span<const size_t> row_symbols) {
  if (segment.next || row_symbols.empty()) return RowMixing::unknown;
  // The results only name the slots that `computed` fills, but some are sizes or constants.
  std::vector<Value> outputs = segment.computed;
  outputs.insert(outputs.end(), segment.results.begin(), segment.results.end());
  return RowTracer(symbols, row_symbols).trace(outputs);
}

}  // namespace headrace::runtime
