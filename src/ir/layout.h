#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/value.h"

namespace headrace::ir {

/// Where elements lie in a buffer: position `p` is at `offset + sum(p * strides)`, in elements.
template <class Size>
struct BasicLayout {
  std::vector<Size> shape;
  std::vector<Size> strides;
  Size offset = 0;
};

using Layout = BasicLayout<Dim>;
/// A layout for the sizes of one call.
using ConcreteLayout = BasicLayout<int64_t>;

Layout dense_layout(const Shape& shape);

/// Row-major without gaps, at any offset.
bool is_dense(const Layout& layout);

/// How many elements lie side by side at the innermost level.
Dim dense_run(const Layout& layout);

/// The distance between rows, if each is dense and all the other axes space them evenly.
std::optional<Dim> row_stride(const Layout& layout);

/// The layout after `view` is applied to `source`. Only a reshape can fail to have one.
std::optional<Layout> view_layout(const Value& view, const Layout& source);

/// The reverse: where the source of a reshape or a permute must lie for `view` to have `layout`.
std::optional<Layout> source_layout(const Value& view, const Layout& layout);

/// `count` positions of `axis`, from `start` on.
Layout sliced(Layout layout, int axis, const Dim& start, const Dim& count);

/// The first value beneath `value` that is not a view.
const Value& view_base(const Value& value);

/// The layout of `value` within its dense `view_base`, unless reaching it takes a copy.
std::optional<Layout> layout_in_base(const Value& value);

ConcreteLayout evaluate(const Layout& layout, SymbolValues symbols);

}  // namespace headrace::ir
