#include "passes/strides.h"

#include <algorithm>
#include <utility>

namespace headrace::passes {
namespace {

/// With shorter runs between the gaps, a kernel loses more than a copy would cost.
constexpr int64_t kShortestRunBytes = 16;

bool is_multiple(const Dim& dim, int64_t unit) { return exact_div(dim, unit).has_value(); }

bool is_one_element(const ir::Layout& layout) {
  return std::ranges::equal(layout.shape, layout.strides, [](const Dim& size, const Dim& stride) {
    return size.is(1) || stride.is(0);
  });
}

/// As a slice of an image's channels has them.
bool has_evenly_spaced_pixels(const ir::Layout& layout) {
  const std::optional<Dim> stride = row_stride(layout);
  return stride && stride->is_constant() && provably_at_most(layout.shape.back(), *stride);
}

}  // namespace

bool reads_in_place(const Value& core, size_t operand, const ir::Layout& layout,
                    const ir::Target& target) {
  if (core.is<ir::MatMul>() || core.is<ir::BlockMatMul>() || core.is<ir::Concat>()) return true;
  const bool has_dense_rows =
      !layout.shape.empty() && (layout.shape.back().is(1) || layout.strides.back().is(1));
  if (core.is<ir::Append>() && operand < 2) return has_dense_rows;
  if (core.is<ir::Distances>()) return true;
  if (core.is<ir::Scatter>() && operand == 0 && is_one_element(layout)) return true;
  // A photograph's few planes are not worth transposing.
  constexpr int64_t kMostPlanes = 4;
  if (core.is<ir::Sample>() && operand == 0 && provably_at_most(layout.shape.back(), kMostPlanes))
    return true;
  if (const auto* attention = core.as<ir::Attention>()) {
    if (operand < 3) return has_dense_rows;
    if (std::cmp_less(operand, attention->sinks_operand())) return true;
  }
  if (core.is<ir::Conv>() && operand == 1 && core.input(1).is_constant()) return true;
  if (is_dense(layout)) return true;
  const bool is_image = (core.is<ir::Conv>() || core.is<ir::Pool>()) && operand == 0;
  return is_image && has_evenly_spaced_pixels(layout) &&
         has_fast_rows(layout, core.input(0).dtype(), target);
}

bool has_fast_rows(const ir::Layout& layout, DType dtype, const ir::Target& target) {
  const auto element_bytes = static_cast<int64_t>(size_of(dtype));
  const Dim run = dense_run(layout);
  const bool has_gaps = !is_dense(layout);
  if (has_gaps && provably_at_most(run * element_bytes, kShortestRunBytes - 1)) return false;

  // Each run must start on a boundary of the widest vector that divides it.
  int64_t vector = std::max<int64_t>(static_cast<int64_t>(target.row_alignment) / element_bytes, 1);
  while (!is_multiple(run, vector)) vector /= 2;
  Dim inner = 1;
  for (size_t axis = layout.shape.size(); axis-- > 0; inner = inner * layout.shape[axis]) {
    const bool adds_no_gap = layout.shape[axis].is(1) || same(layout.strides[axis], inner);
    if (!adds_no_gap && !is_multiple(layout.strides[axis], vector)) return false;
  }
  return is_multiple(layout.offset, vector);
}

}  // namespace headrace::passes
