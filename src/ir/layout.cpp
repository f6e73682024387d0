#include "ir/layout.h"

#include "base/fail.h"
#include "base/strided.h"

namespace headrace::ir {
namespace {

/// A stretch of elements that lie evenly spaced.
struct StridedRun {
  Dim count;
  Dim stride;
};

/// Innermost first.
std::vector<StridedRun> runs_of(const Layout& layout) {
  std::vector<StridedRun> runs;
  for (size_t axis = layout.shape.size(); axis-- > 0;) {
    if (layout.shape[axis].is(1)) continue;
    if (!runs.empty() && same(layout.strides[axis], runs.back().stride * runs.back().count)) {
      runs.back().count = runs.back().count * layout.shape[axis];
    } else {
      runs.push_back({layout.shape[axis], layout.strides[axis]});
    }
  }
  return runs;
}

// A reshape is a view when each run is split among whole new axes.
std::optional<Layout> reshape_layout(const Layout& source, const Shape& shape) {
  const std::vector<StridedRun> runs = runs_of(source);
  Layout result{shape, Shape(shape.size(), 0), source.offset};
  size_t axis = shape.size();
  for (const StridedRun& run : runs) {
    // The sizes are known to agree, so the last run takes whatever is left.
    const bool is_last = &run == &runs.back();
    for (Dim taken = 1; is_last ? axis > 0 : !same(taken, run.count); taken = taken * shape[axis]) {
      if (axis == 0) return std::nullopt;
      result.strides[--axis] = run.stride * taken;
    }
  }
  return result;
}

}  // namespace

Layout dense_layout(const Shape& shape) { return {shape, dense_strides(shape), 0}; }

bool is_dense(const Layout& layout) {
  const std::vector<StridedRun> runs = runs_of(layout);
  return runs.empty() || (runs.size() == 1 && runs.front().stride.is(1));
}

Dim dense_run(const Layout& layout) {
  const std::vector<StridedRun> runs = runs_of(layout);
  return !runs.empty() && runs.front().stride.is(1) ? runs.front().count : 1;
}

std::optional<Dim> row_stride(const Layout& layout) {
  const Dim& columns = layout.shape.back();
  if (!columns.is(1) && !layout.strides.back().is(1)) return std::nullopt;
  const std::vector<StridedRun> rows =
      runs_of(sliced(layout, static_cast<int>(layout.shape.size()) - 1, 0, 1));
  if (rows.size() > 1) return std::nullopt;
  return rows.empty() ? columns : rows.front().stride;
}

std::optional<Layout> view_layout(const Value& view, const Layout& source) {
  if (view.is<Reshape>()) return reshape_layout(source, view.shape());
  Layout result{view.shape(), source.strides, source.offset};
  if (const auto* permute = view.as<Permute>()) {
    for (int i = 0; i < view.rank(); ++i) result.strides[i] = source.strides[permute->order[i]];
  } else if (const auto* slice = view.as<Slice>()) {
    result.offset = result.offset + slice->start * source.strides[slice->axis];
    result.strides[slice->axis] = source.strides[slice->axis] * slice->step;
  } else {
    for (int i = 0; i < view.rank(); ++i) {
      const Dim& size = view.input(0).dim(i);
      expect(size.is(1) || size.sample() == view.dim(i).sample(), "a constant 1 to be repeated");
      if (size.is(1)) result.strides[i] = 0;
    }
  }
  return result;
}

std::optional<Layout> source_layout(const Value& view, const Layout& layout) {
  const Shape& shape = view.input(0).shape();
  if (view.is<Reshape>()) return reshape_layout(layout, shape);
  const auto* permute = view.as<Permute>();
  if (permute == nullptr) return std::nullopt;
  Layout source{shape, layout.strides, layout.offset};
  for (int i = 0; i < view.rank(); ++i) source.strides[permute->order[i]] = layout.strides[i];
  return source;
}

Layout sliced(Layout layout, int axis, const Dim& start, const Dim& count) {
  layout.offset = layout.offset + start * layout.strides[axis];
  layout.shape[axis] = count;
  return layout;
}

const Value& view_base(const Value& value) {
  const Value* base = &value;
  while (base->is_view()) base = &base->input(0);
  return *base;
}

std::optional<Layout> layout_in_base(const Value& value) {
  if (!value.is_view()) return dense_layout(value.shape());
  const auto source = layout_in_base(value.input(0));
  return source ? view_layout(value, *source) : std::nullopt;
}

ConcreteLayout evaluate(const Layout& layout, SymbolValues symbols) {
  return {headrace::evaluate(layout.shape, symbols), headrace::evaluate(layout.strides, symbols),
          layout.offset.evaluate(symbols)};
}

}  // namespace headrace::ir
