#include "ir/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/build.h"
#include "ir/simplify.h"

namespace headrace::ir {

Value wholly_masked_rows(const Value& bias) {
  const Value& rows = unbroadcast(bias);
  Shape column = rows.shape();
  column.back() = 1;
  const Value highest =
      apply(Reduce{.op = ReduceOp::maximum, .axis = rows.rank() - 1}, {rows}, rows.dtype(), column);
  return map(MapOp::equal,
             {highest, scalar(-std::numeric_limits<double>::infinity(), rows.dtype())});
}

double skipping_limit(const Attention& attention, int64_t head_size) {
  if (!attention.causal) return 0;
  // A hidden score may be this high and a visible one this low, and half the gap is still left.
  const double largest_score = std::min(-attention.causal->fill, 1e38) / 4;
  const double scale = std::abs(attention.scale) * attention.query_scale;
  return std::min(largest_score / scale, 1e38) / static_cast<double>(head_size);
}

}  // namespace headrace::ir
